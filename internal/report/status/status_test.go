package status_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

func encode(t *testing.T, value any) string {
	t.Helper()
	document, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(document)
}

// outage has own fail under chat traffic, and leaves one request in flight at hosted.
func outage(t *testing.T) *operatortest.Backend {
	b := operatortest.New(t, operatortest.TwoRegions)
	b.Play(20, "llama", "chat")
	b.Play(60, "llama", "chat", "own")
	b.Begin("llama", "chat").Next(b.Now())
	b.Degraded = []status.Degraded{{Class: "default", Model: "llama", Since: b.Now()}, {Class: "batch", Model: "llama", Since: b.Now(), Steps: []string{"reject"}}}
	b.Jobs = jobs.Stats{
		Classes:  []jobs.ClassStats{{Class: "batch", Queued: 7, Running: 2, Oldest: time.Second}},
		Finished: map[store.Status]uint64{store.Completed: 4, store.Failed: 3, store.Expired: 2, store.Cancelled: 1}, Error: "the disk is full",
	}
	b.Connections = func(target string) (open, busy int) { return len(target), 1 }
	b.Inputs.Faults = new(upstream.Faults)
	if err := b.Faults().Set("own", upstream.Fault{Kind: "delay", Share: 0.5, Delay: time.Second, Until: time.Now().Add(30 * time.Minute)}); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestReportOfAnOutage(t *testing.T) {
	b := outage(t)
	b.Router.Drain("own", true, b.Now())
	document := encode(t, status.Detail(status.Build(b.Inputs, b.Now()), b.History()))
	const chat = `lineups.#(class=="chat").`
	for path, want := range map[string]string{
		`lineups.#.[class,degraded,in_use]`:                      `[["batch",true,false],["chat",false,true],["default",true,false]]`,
		`degraded.#.[class,steps]`:                               `[["batch",["reject"]],["default",[]]]`,
		chat + `[choice,backup,objectives]`:                      `["hosted","",[{"metric":"ttft","percentile":"p95","limit_ms":800}]]`,
		chat + `targets.#.[target,state,requests,share,slots]`:   `[["own","excluded",20,0.25,64],["hosted","admitted",60,0.75,0]]`,
		chat + `targets.0.verdicts.#.gate`:                       `["policy","readiness","tail","capacity","failover"]`,
		chat + `targets.0.verdicts.#(pass==false)#.code`:         `["drained","failing"]`,
		chat + `targets.1.budget.[tail_ms,client_network_ms]`:    `[200,20]`,
		`targets.#.[name,region,provider,drained,in_flight]`:     `[["hosted","eu-west","generic",false,1],["own","us-east","vllm",true,0]]`,
		`targets.#.[connections.open,fault.delay_ms]`:            `[[6],[3,1000]]`,
		`decisions.#(kind=="shifted")#|@reverse|0.[from,target]`: `["own","hosted"]`,
		`jobs.classes`:                      `[{"class":"batch","queued":7,"running":2,"oldest_ms":1000}]`,
		`jobs.finished`:                     `{"completed":4,"failed":3,"expired":2,"cancelled":1}`,
		`store`:                             `{"kind":"file","error":"the disk is full"}`,
		`decisions.0.kind`:                  `"drained"`,
		`series.#.[class,targets.#.target]`: `[["batch",[]],["chat",["hosted","own"]],["default",[]]]`,
	} {
		if got := gjson.Get(document, path).Raw; got != want {
			t.Errorf("%s:\n got %s\nwant %s", path, got, want)
		}
	}
	if again := encode(t, status.Detail(status.Build(b.Inputs, b.Now()), b.History())); again != document {
		t.Error("a second report of the same moment differs")
	}
	if expired, _ := status.Build(b.Inputs, b.Now().Add(time.Hour)).Target("own"); expired.Fault != nil {
		t.Errorf("an expired fault shows: %+v", expired.Fault)
	}
}

func TestDocumentsHoldNoNullAndNoSecret(t *testing.T) {
	fresh, busy := operatortest.New(t, operatortest.TwoRegions), outage(t)
	unknown := admission.Request{Class: "chat", Model: "unknown", Requirements: []admission.Requirement{{Key: "region"}}}
	for _, value := range []any{
		status.Build(status.Inputs{Config: fresh.Config, Router: fresh.Router}, fresh.Now()),
		status.Detail(busy.Status(busy.Now()), busy.History()),
		status.Explain("chat", "", fresh.Router.Explain(unknown, fresh.Now()), unknown, fresh.Config),
	} {
		document := encode(t, value)
		for _, banned := range []string{"null", "secret", "127.0.0.1"} {
			if strings.Contains(document, banned) {
				t.Errorf("%s is in %s", banned, document)
			}
		}
	}
}

// Scripts depend on these names: a line may be added to the file, but none removed or changed.
func TestFieldsAreKept(t *testing.T) {
	found := map[string]bool{}
	var walk func(path string, typ reflect.Type)
	walk = func(path string, typ reflect.Type) {
		switch {
		case typ.Kind() == reflect.Pointer:
			walk(path, typ.Elem())
		case typ.Kind() == reflect.Slice:
			walk(path+"[]", typ.Elem())
		case typ.Kind() == reflect.Struct && typ != reflect.TypeFor[time.Time]():
			for field := range typ.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.Anonymous {
					walk(path, field.Type)
				} else {
					walk(path+"."+name, field.Type)
				}
			}
		default:
			found[fmt.Sprint(path, " ", typ.Kind())] = true
		}
	}
	walk("status", reflect.TypeFor[status.Detailed]())
	walk("explain", reflect.TypeFor[status.Explanation]())
	want, err := os.ReadFile("testdata/fields.txt")
	if got := strings.Join(slices.Sorted(maps.Keys(found)), "\n") + "\n"; err != nil || got != string(want) {
		t.Errorf("%v; the fields are now\n%s", err, got)
	}
}
