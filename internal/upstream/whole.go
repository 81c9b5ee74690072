package upstream

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// openingBytes of an answer are held without asking: an error inside a 200 fits, and so does a response's id.
	openingBytes = 16 << 10
	firstBuffer  = 2 << 10
)

// openWhole reads an answer to its end before any of it is relayed, so that a break can still be retried.
func (x *exchange) openWhole() *Failure {
	held, complete, err := x.holdWhole()
	if err != nil {
		return x.broken(wire.Cut, err)
	}
	response := x.answer.Response
	body := &wholeBody{exchange: x, unreported: held, rest: bytes.NewReader(held)}
	response.Body = body
	if !complete {
		// Too large to be an error: the remainder flows through, and a break aborts the connection.
		body.rest, response.ContentLength = io.MultiReader(body.rest, x.body), -1
		body.unreported = openingMembers(held[:min(len(held), openingBytes)])
		return nil
	}
	kind, usage := x.targetAPI.InspectAnswer(held)
	switch {
	case response.StatusCode == http.StatusNoContent:
	case kind == wire.Failure:
		return x.reported(http.StatusOK, held)
	case kind == wire.Aborted:
		return observed(wire.ServerError, errAborted)
	case kind == wire.Malformed:
		return observed(wire.BadResponse, errors.New("the answer is not JSON"))
	}
	x.answer.Usage, x.answer.Empty, x.answer.whole = usage, kind == wire.Empty, true
	response.ContentLength = int64(len(held))
	response.Header.Set("Content-Length", strconv.Itoa(len(held)))
	return nil
}

// holdWhole reads until the answer ends, or may take no more memory.
func (x *exchange) holdWhole() (held []byte, complete bool, err error) {
	// One byte to spare lets the end be seen without growing.
	announced := int(min(x.answer.Response.ContentLength, maxHeldBytes)) + 1
	for err == nil {
		if len(held) == cap(held) {
			size := min(max(firstBuffer, 2*len(held)), maxHeldBytes+1)
			if announced > len(held) {
				size = announced
			}
			if len(held) < openingBytes {
				size = min(size, openingBytes)
			}
			if size == len(held) || size > openingBytes && !x.mayHold(size) {
				return held, false, nil
			}
			held = append(make([]byte, 0, size), held...)
		}
		var n int
		n, err = x.body.Read(held[len(held):cap(held)])
		held = held[:len(held)+n]
	}
	if errors.Is(err, io.EOF) {
		return held, true, nil
	}
	return nil, false, err
}

// openingMembers makes an object of the members that are whole in the start of one.
func openingMembers(start []byte) []byte {
	var members []string
	for key, value := range gjson.ParseBytes(start).ForEach {
		if gjson.Valid(value.Raw) {
			members = append(members, key.Raw+":"+value.Raw)
		}
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}

type wholeBody struct {
	*exchange
	// unreported is what was held, until the state that it issues has been reported.
	unreported []byte
	rest       io.Reader
}

func (b *wholeBody) Read(p []byte) (int, error) {
	if b.unreported != nil {
		b.answer.issued = b.callerAPI.Issued(b.unreported)
	}
	b.unreported = nil
	n, err := b.rest.Read(p)
	if errors.Is(err, io.EOF) {
		b.answer.whole = true
	} else if err != nil {
		b.answer.Failure = b.broken(wire.Cut, err)
	}
	return n, err
}

func (b *wholeBody) Close() error {
	b.close()
	return nil
}
