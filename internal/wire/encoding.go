package wire

import (
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
)

// ErrUnknownEncoding reports a Content-Encoding that Decode cannot undo.
var ErrUnknownEncoding = errors.New("the content encoding is not gzip, deflate or zstd")

const (
	// zstdWindow is the largest window that HTTP allows a zstd frame (RFC 9659).
	zstdWindow = 8 << 20
	// These are the most that a decoder holds: its window, its tables and a block.
	zstdBytes, deflateBytes = zstdWindow + 2<<20, 64 << 10
)

// Decode undoes a Content-Encoding, and charges the decoder to room, or fails with
// memory.ErrFull. The caller bounds what it reads, and closes both the result and body.
func Decode(encoding string, body io.Reader, room *memory.Account) (io.ReadCloser, error) {
	encoding = strings.ToLower(encoding)
	if encoding == "" || encoding == "identity" {
		return io.NopCloser(body), nil
	}
	decoder, known := decoders[encoding]
	switch {
	case !known:
		return nil, ErrUnknownEncoding
	case !room.Need(decoder.bytes):
		return nil, memory.ErrFull
	}
	return decoder.open(body)
}

var decoders = map[string]struct {
	bytes int
	open  func(io.Reader) (io.ReadCloser, error)
}{
	"gzip":    {deflateBytes, openGzip},
	"x-gzip":  {deflateBytes, openGzip},
	"deflate": {deflateBytes, zlib.NewReader},
	"zstd":    {zstdBytes, openZstd},
}

func openGzip(body io.Reader) (io.ReadCloser, error) { return gzip.NewReader(body) }

func openZstd(body io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
