package wire_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func decode(encoding string, body []byte) (string, error) {
	reader, err := wire.Decode(encoding, bytes.NewReader(body), nil)
	if err != nil {
		return "", err
	}
	plain, err := io.ReadAll(reader)
	return string(plain), errors.Join(err, reader.Close())
}

func TestDecode(t *testing.T) {
	const plain = `{"model":"m"}`
	var packed bytes.Buffer
	zstdWriter, err := zstd.NewWriter(&packed)
	if err != nil {
		t.Fatal(err)
	}
	for encoding, writer := range map[string]io.WriteCloser{"GZIP": gzip.NewWriter(&packed), "deflate": zlib.NewWriter(&packed), "zstd": zstdWriter} {
		packed.Reset()
		if _, err := io.WriteString(writer, plain); errors.Join(err, writer.Close()) != nil {
			t.Fatalf("%s: could not compress", encoding)
		}
		if got, err := decode(encoding, packed.Bytes()); got != plain || err != nil {
			t.Errorf("%s: got %q, %v", encoding, got, err)
		}
		if got, err := decode(encoding, packed.Bytes()[:packed.Len()-2]); err == nil {
			t.Errorf("%s, cut short: got %q and no error", encoding, got)
		}
	}
	if got, err := decode("", []byte(plain)); got != plain || err != nil {
		t.Errorf("no encoding: got %q, %v", got, err)
	}
	if _, err := decode("br", nil); !errors.Is(err, wire.ErrUnknownEncoding) {
		t.Errorf("br: got %v", err)
	}
}
