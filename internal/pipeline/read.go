package pipeline

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// read takes in the whole body, so that each attempt can send it again.
func (c *call) read(api *wire.API) *wire.Problem {
	if c.original.ContentLength > c.Config.MaxBody {
		return tooLarge(c.Config.MaxBody)
	}
	buffer, err := c.readDecoded()
	if exceeded, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(exceeded.Limit)
	}
	switch {
	case errors.Is(err, memory.ErrFull):
		return wire.NewProblem(http.StatusServiceUnavailable, codeNoMemory, "The proxy holds as many requests as its max_memory allows. Try again shortly.")
	case errors.Is(err, wire.ErrUnknownEncoding):
		return wire.NewProblem(http.StatusUnsupportedMediaType, "unsupported_encoding", "Content-Encoding must be gzip, deflate or zstd, or absent.")
	case err != nil:
		return wire.NewProblem(http.StatusBadRequest, "unreadable_body", "The body is cut short, or is not compressed as its Content-Encoding says.")
	}
	c.payload.buffer = buffer
	request, problem := wire.ReadRequest(api, buffer.Bytes)
	if problem != nil {
		return problem
	}
	// The name may go into a header or a log through {llm.model}.
	if strings.ContainsFunc(request.Model, unicode.IsControl) {
		return wire.NewProblem(http.StatusBadRequest, "invalid_field", `"model" holds a control character, such as a line break.`)
	}
	c.payload.request, c.request = request, request.WithoutBody()
	return nil
}

const codeNoMemory = "memory_full"

// readDecoded applies max_body both before and after decompression. It
// decompresses only what has all arrived, so that a slow sender holds no decoder.
func (c *call) readDecoded() (*memory.Buffer, error) {
	r := c.original
	sent, err := c.readAtMost(r.Body, r.ContentLength)
	encoding := r.Header.Get("Content-Encoding")
	if err != nil || encoding == "" {
		return sent, err
	}
	defer sent.Release()
	decoded, err := wire.Decode(encoding, bytes.NewReader(sent.Bytes))
	if err != nil {
		return nil, err
	}
	defer func() { _ = decoded.Close() }()
	return c.readAtMost(decoded, -1)
}

// readAtMost takes a negative length for an unknown one.
func (c *call) readAtMost(body io.ReadCloser, length int64) (*memory.Buffer, error) {
	if length < 0 {
		length = c.Config.MaxBody
	}
	return c.Memory.Read(http.MaxBytesReader(nil, body, c.Config.MaxBody), length, c.Config.MaxMemory)
}

func tooLarge(limit int64) *wire.Problem {
	return wire.NewProblem(http.StatusRequestEntityTooLarge, "body_too_large", "The body is larger than %s, before or after decompression.", humanize.IBytes(uint64(limit)))
}
