package wire

import (
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// ErrUnknownEncoding reports a Content-Encoding that Decode cannot undo.
var ErrUnknownEncoding = errors.New("the content encoding is not gzip, deflate or zstd")

// zstdWindow is the largest window that HTTP allows a zstd frame (RFC 9659).
const zstdWindow = 8 << 20

// Decode undoes a Content-Encoding. The caller bounds what it reads, and closes
// both the result and body.
func Decode(encoding string, body io.Reader) (io.ReadCloser, error) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return io.NopCloser(body), nil
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "zstd":
		decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, ErrUnknownEncoding
}
