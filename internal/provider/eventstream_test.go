package provider

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv/cloud"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const stopEvent = "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"

func decode(source io.Reader) (string, error) {
	events, err := io.ReadAll(unwrapEvents(http.Header{}, source))
	return string(events), err
}

func recording(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(testenv.Shared(t, "data/clouds/"+name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestRecordedFramesDecodeTheSameHoweverTheyAreSplitAndNeverWhenDamaged(t *testing.T) {
	for _, name := range []string{"text", "parallel_tools", "thinking"} {
		frames := recording(t, "bedrock_invoke_"+name+".eventstream")
		// The payloads are found here with no regard to the framing.
		var want strings.Builder
		for _, payload := range regexp.MustCompile(`"bytes":"([^"]+)"`).FindAllSubmatch(frames, -1) {
			data, _ := base64.StdEncoding.DecodeString(string(payload[1]))
			want.WriteString("event: " + strings.Split(string(data), `"`)[3] + "\ndata: " + string(data) + "\n\n")
		}
		if got, err := decode(iotest.OneByteReader(bytes.NewReader(frames))); err != nil || got != want.String() || !strings.Contains(got, "message_stop") {
			t.Fatalf("%s, byte by byte: %v\n%s", name, err, got)
		}
		for at := range frames {
			if got, err := decode(io.MultiReader(bytes.NewReader(frames[:at]), bytes.NewReader(frames[at:]))); err != nil || got != want.String() {
				t.Fatalf("%s, split at %d: %v", name, at, err)
			}
			damaged := slices.Clone(frames)
			damaged[at] ^= 1 << (at % 8)
			if got, err := decode(bytes.NewReader(damaged)); !errors.Is(err, errBadFrame) || !strings.HasPrefix(want.String(), got) {
				t.Fatalf("%s, damaged at %d: %v\n%s", name, at, err, got)
			}
		}
	}
}

func TestAnExceptionBecomesAnErrorEventWithItsCause(t *testing.T) {
	for _, tc := range []struct {
		frame []byte
		want  wire.Cause
	}{
		{cloud.Exception("throttlingException", "m"), wire.RateLimited},
		{cloud.Exception("serviceUnavailableException", "m"), wire.Overloaded},
		{cloud.Exception("internalServerException", "m"), wire.ServerError},
		{cloud.Exception("modelTimeoutException", "m"), wire.ServerError},
		{cloud.Exception("modelStreamErrorException", "m"), wire.ServerError},
		{cloud.Exception("validationException", "m"), wire.Rejected},
		{cloud.Exception("validationException", "Input is too long for requested model."), wire.ContextTooLong},
		{cloud.Exception("validationException", "invalid beta flag"), wire.Unsupported},
		{cloud.Frame("", ":message-type", "error", ":error-code", "InternalError", ":error-message", "m"), wire.ServerError},
	} {
		events, err := decode(bytes.NewReader(tc.frame))
		data, named := strings.CutPrefix(events, "event: error\ndata: ")
		got := bedrockInvoke.ReadError(http.StatusOK, nil, []byte(data), time.Time{})
		if err != nil || !named || got.Cause != tc.want || got.Message == "" {
			t.Errorf("%q, %v: read as %+v, want %s", events, err, got, tc.want)
		}
	}
}

func TestWhatIsNoGoodFrameEndsTheStream(t *testing.T) {
	stop := cloud.Chunks(stopEvent)
	for name, tc := range map[string]struct {
		after []byte
		want  error
	}{
		"a frame past the limit":     {cloud.Prelude(maxFrameBytes+1, 0), errBadFrame},
		"headers past the limit":     {cloud.Prelude(maxFrameBytes, maxHeaderBytes+1), errBadFrame},
		"headers longer than it":     {cloud.Prelude(20, 5), errBadFrame},
		"a header cut short":         {cloud.RawFrame([]byte("\x01a\x07\x00\x09b"), nil), errBadFrame},
		"no type":                    {cloud.Frame("{}"), errBadFrame},
		"a chunk with no event":      {cloud.Frame(`{"bytes":"!"}`, ":message-type", "event", ":event-type", "chunk"), errBadFrame},
		"a name that would be lines": {cloud.Chunks(`data: {"type":"a\ndata: b"}`), errBadFrame},
		"half a frame":               {stop[:len(stop)-1], io.ErrUnexpectedEOF},
		"half a prelude":             {stop[:5], io.ErrUnexpectedEOF},
		"another kind of event":      {cloud.Frame("{}", ":message-type", "event", ":event-type", "initial-response"), nil},
		"headers of other types":     {cloud.RawFrame([]byte("\x01a\x00\x01b\x04abcd\x01c\x06\x00\x01x\x0d:message-type\x07\x00\x05event"), nil), nil},
	} {
		if got, err := decode(bytes.NewReader(slices.Concat(stop, tc.after))); got != stopEvent || !errors.Is(err, tc.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

// FuzzEventStream tries its input as a stream, and behind right checksums, which chance would never get past.
func FuzzEventStream(f *testing.F) {
	stop := cloud.Chunks(stopEvent)
	f.Add(stop, []byte{})
	f.Add([]byte("\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x05chunk"), []byte(`{"bytes":"eyJ0eXBlIjoKImEifQ=="}`))
	f.Add([]byte("\x0d:message-type\x07\x00\x09exception"), []byte(`{"message":"a\nb"}`))
	f.Fuzz(func(t *testing.T, headers, payload []byte) {
		for _, frames := range [][]byte{slices.Concat(headers, payload), cloud.RawFrame(headers, payload)} {
			whole, err := decode(bytes.NewReader(frames))
			piecewise, piecewiseErr := decode(iotest.OneByteReader(bytes.NewReader(frames)))
			if whole != piecewise || (err == nil) != (piecewiseErr == nil) {
				t.Fatalf("whole: %q, %v; byte by byte: %q, %v", whole, err, piecewise, piecewiseErr)
			}
			framer := wire.NewFramer(strings.NewReader(whole))
			for event, err := framer.Next(); err == nil; event, err = framer.Next() {
				if event.Name == "" || !wire.ValidJSON(event.Data) {
					t.Fatalf("gave the event %q", event.Raw)
				}
			}
			if rest := framer.Rest(); len(rest.Raw) > 0 {
				t.Fatalf("gave half an event: %q", rest.Raw)
			}
		}
	})
}
