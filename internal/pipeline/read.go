package pipeline

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// trustedLength is the most memory set aside on the word of a Content-Length.
const trustedLength = 1 << 20

// read takes in the whole body, so that each attempt can send it again.
func (p *Proxy) read(api *wire.API, r *http.Request) (*wire.Request, *wire.Problem) {
	limit := p.Config.MaxBody
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	var body bytes.Buffer
	body.Grow(int(min(max(r.ContentLength, 0), trustedLength)) + bytes.MinRead)
	err := decodeInto(&body, r, limit)
	if exceeded, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(exceeded.Limit)
	}
	switch {
	case errors.Is(err, wire.ErrUnknownEncoding):
		return nil, wire.NewProblem(http.StatusUnsupportedMediaType, "unsupported_encoding", "Content-Encoding must be gzip, deflate or zstd, or absent.")
	case err != nil:
		return nil, wire.NewProblem(http.StatusBadRequest, "unreadable_body", "The body is cut short, or is not compressed as its Content-Encoding says.")
	}
	request, problem := wire.ReadRequest(api, body.Bytes())
	// The name may go into a header or a log through {llm.model}.
	if problem == nil && strings.ContainsFunc(request.Model, unicode.IsControl) {
		return nil, wire.NewProblem(http.StatusBadRequest, "invalid_field", `"model" holds a control character, such as a line break.`)
	}
	return request, problem
}

// decodeInto applies the limit both before and after decompression.
func decodeInto(body *bytes.Buffer, r *http.Request, limit int64) error {
	decoded, err := wire.Decode(r.Header.Get("Content-Encoding"), http.MaxBytesReader(nil, r.Body, limit))
	if err != nil {
		return err
	}
	defer func() { _ = decoded.Close() }()
	_, err = io.Copy(body, http.MaxBytesReader(nil, decoded, limit))
	return err
}

func tooLarge(limit int64) *wire.Problem {
	return wire.NewProblem(http.StatusRequestEntityTooLarge, "body_too_large", "The body is larger than %s, before or after decompression.", humanize.IBytes(uint64(limit)))
}
