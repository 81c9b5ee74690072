package wire_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// pieces is a reader whose reads are no longer than size says.
type pieces struct {
	rest []byte
	size func() int
}

func (p *pieces) Read(into []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(into, p.rest[:min(len(p.rest), p.size())])
	p.rest = p.rest[n:]
	return n, nil
}

func inPiecesOf(size int, data []byte) io.Reader {
	return &pieces{data, func() int { return size }}
}

func inRandomPieces(seed uint64, data []byte) io.Reader {
	random := rand.New(rand.NewPCG(seed, 0))
	return &pieces{data, func() int { return 1 + random.IntN(1<<random.IntN(11)) }}
}

// event is a copy of a wire.Event, which is valid only until the next read.
type event struct{ raw, name, data string }

func (e event) onWire() wire.Event {
	return wire.Event{Raw: []byte(e.raw), Name: e.name, Data: []byte(e.data)}
}

// frameAll reads source to its end, and checks that no byte of input is lost or added.
func frameAll(t *testing.T, source io.Reader, input []byte) (events []event, rest string) {
	t.Helper()
	framer := wire.NewFramer(source)
	var relayed []byte
	for {
		next, err := framer.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			t.Fatalf("after %d events: %v", len(events), err)
		}
		relayed = append(relayed, next.Raw...)
		events = append(events, event{string(next.Raw), next.Name, string(next.Data)})
	}
	rest = string(framer.Rest().Raw)
	if relayed = append(relayed, rest...); !bytes.Equal(relayed, input) {
		t.Fatalf("the events add up to %.300q, want %.300q", relayed, input)
	}
	return events, rest
}

func mustRead(t *testing.T, api *wire.API, body string) *wire.Request {
	t.Helper()
	request, problem := wire.ReadRequest(api, []byte(body))
	if problem != nil {
		t.Fatalf("%.200s was refused: %s", body, problem.Message)
	}
	return request
}

// recorded returns the status and body of a file under shared/data. An .http
// file starts with its status line and headers; any other is the body of a 200.
func recorded(t *testing.T, name string) (status int, body []byte) {
	t.Helper()
	data, err := os.ReadFile(testenv.Shared(t, "data/"+name))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasSuffix(name, ".http") {
		return 200, data
	}
	head, body, _ := bytes.Cut(data, []byte("\r\n\r\n"))
	if status, err = strconv.Atoi(strings.Fields(string(head))[1]); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return status, body
}

func tokens(input, output int) wire.Usage { return wire.Usage{Input: input, Output: output} }
