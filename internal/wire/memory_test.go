package wire_test

import (
	"bytes"
	"io"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestOrdinaryDeltasAllocateNothing(t *testing.T) {
	for api := range ordinaryDeltas {
		const deltas = 1000
		input := deltaStream(api, deltas)
		// The first delta and the buffer may.
		if got := testing.AllocsPerRun(3, func() { countOutputs(api, bytes.NewReader(input)) }); got > deltas/20 {
			t.Errorf("%s: %v allocations for %d deltas", api.Name, got, deltas)
		}
	}
}

// stalled is a source that has nothing more to say until the end.
type stalled struct {
	waiting *sync.WaitGroup
	end     chan struct{}
}

func (s stalled) Read([]byte) (int, error) {
	s.waiting.Done()
	<-s.end
	return 0, io.EOF
}

func liveBytes() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestIdleStreamsHoldNoBuffer(t *testing.T) {
	const streams, mostEach = 500, 3 << 10
	input := append([]byte(": "+strings.Repeat("x", 40<<10)+"\n\n"), deltaStream(wire.Chat, 40)...)
	var waiting, running sync.WaitGroup
	silence := stalled{&waiting, make(chan struct{})}
	before := liveBytes()
	waiting.Add(streams)
	for range streams {
		running.Go(func() { countOutputs(wire.Chat, io.MultiReader(bytes.NewReader(input), silence)) })
	}
	waiting.Wait()
	each := (liveBytes() - before) / streams
	close(silence.end)
	running.Wait()
	if t.Logf("%d bytes for each stream, its goroutine's record included", each); each > mostEach {
		t.Errorf("want at most %d", mostEach)
	}
}

func TestWithoutBodyLetsGoOfTheBody(t *testing.T) {
	const text = `{"model":"m","stream":true,"provider":{"a":1},"previous_response_id":"resp_1","input":[{"encrypted_content":"abc"}]}`
	light, body := func() (*wire.Request, weak.Pointer[byte]) {
		request := mustRead(t, wire.Responses, text)
		return request.WithoutBody(), weak.Make(&request.Body()[0])
	}()
	runtime.GC()
	if body.Value() != nil {
		t.Error("the body is still reachable")
	}
	full := mustRead(t, wire.Responses, text)
	if light.Model != "m" || !light.Stream || light.Reroute != "provider" || !reflect.DeepEqual(light.State, full.State) {
		t.Errorf("got %+v, want the facts of %+v", light, full)
	}
}

func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestReadingAndEditingCopyNoPrompt(t *testing.T) {
	const size, most = 1 << 20, 32 << 10
	long := `"` + strings.Repeat(`a\n`, size/3) + `"`
	turns := `{"role":"user","content":` + long + `},{"role":"assistant","content":[{"type":"thinking","thinking":` + long + `,"signature":"a"}]},`
	for name, members := range map[string]string{
		"long turns":          `"messages":[` + turns + turns + `{"role":"user","content":` + long + `}]`,
		"long settings":       `"provider":` + long + `,"text":{"a":` + long + `},"max_tokens":` + long + `,"prompt_cache_key":` + long,
		"unknown keys":        strings.Repeat(`"a":1,`, size/6) + `"n":1`,
		"a limit, many times": strings.Repeat(`"max_tokens":999,`, size/17) + `"n":1`,
	} {
		body := request(members)
		for _, api := range []*wire.API{wire.Chat, wire.Responses, wire.Messages} {
			got := allocatedBy(func() {
				r, problem := wire.ReadRequest(api, body)
				if problem == nil {
					r, _ = r.Trimmed(size / 2)
					r, _ = r.Capped(100, "")
					r, _ = r.WithoutReasoning()
					r.WithModel("other")
				}
			})
			if got > most {
				t.Errorf("%s on %s: %d bytes were allocated", name, api.Name, got)
			}
		}
	}
}
