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
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// read takes in the whole body, so that each attempt can send it again.
func (g *Gateway) read(r *http.Request, route route) (*payload, *wire.Problem) {
	if r.ContentLength > g.Config.MaxBody {
		return nil, tooLarge(g.Config.MaxBody)
	}
	buffer, err := g.readDecoded(r)
	if exceeded, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(exceeded.Limit)
	}
	switch {
	case errors.Is(err, memory.ErrFull):
		return nil, upstream.OwnProblem(err)
	case errors.Is(err, wire.ErrUnknownEncoding):
		return nil, wire.NewProblem(http.StatusUnsupportedMediaType, "unsupported_encoding", "Content-Encoding must be gzip, deflate or zstd, or absent.")
	case err != nil:
		return nil, wire.NewProblem(http.StatusBadRequest, "unreadable_body", "The body is cut short, or is not compressed as its Content-Encoding says.")
	}
	request, problem := readRequest(route, buffer.Bytes)
	if problem != nil {
		buffer.Release()
		return nil, problem
	}
	return &payload{buffer: buffer, request: request}, nil
}

func readRequest(route route, body []byte) (*wire.Request, *wire.Problem) {
	request, problem := wire.ReadRequestFor(route.deployment, route.api, body)
	// The name may go into a header or a log through {llm.model}.
	if problem == nil && strings.ContainsFunc(request.Model, unicode.IsControl) {
		return nil, wire.NewProblem(http.StatusBadRequest, "invalid_field", `"model" holds a control character, such as a line break.`)
	}
	return request, problem
}

// readDecoded applies max_body both before and after decompression. It
// decompresses only what has all arrived, so that a slow sender holds no decoder.
func (g *Gateway) readDecoded(r *http.Request) (*memory.Buffer, error) {
	sent, err := g.readAtMost(r.Body, r.ContentLength)
	encoding := r.Header.Get("Content-Encoding")
	if err != nil || encoding == "" {
		return sent, err
	}
	defer sent.Release()
	room := g.Memory.Account(g.Config.MaxMemory).Beside(sent)
	defer room.Release()
	decoded, err := wire.Decode(encoding, bytes.NewReader(sent.Bytes), room)
	if err != nil {
		return nil, err
	}
	defer func() { _ = decoded.Close() }()
	return g.readAtMost(decoded, -1)
}

// readAtMost takes a negative length for an unknown one.
func (g *Gateway) readAtMost(body io.ReadCloser, length int64) (*memory.Buffer, error) {
	if length < 0 {
		length = g.Config.MaxBody
	}
	return g.Memory.Read(http.MaxBytesReader(nil, body, g.Config.MaxBody), length, g.Config.MaxMemory)
}

func tooLarge(limit int64) *wire.Problem {
	return wire.NewProblem(http.StatusRequestEntityTooLarge, "body_too_large", "The body is larger than %s, before or after decompression.", humanize.IBytes(uint64(limit)))
}
