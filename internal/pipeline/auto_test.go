package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestTheDefaultObjectiveIsLearnedAndTimesABackup(t *testing.T) {
	a, b := newTarget(t, streams(wholeStream("a"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
	const limit = "lineups.0.objectives.0.limit_ms"
	p.status().holds("lineups.0.objectives.0.auto", "true").holds(limit, "10000")
	eventually(t, "an objective is learned", func() bool {
		p.chat()
		return gjson.Get(p.status().body, limit).Int() < 10000
	})
	a.set(streamsThenHangs(roleChunk))
	record := p.record(p.chat().from("b", 2)).holds("attempts.#.kind", `["first","hedge"]`).holds("objectives.0.auto", "true")
	if judged := gjson.Get(record.body, "objectives.0.limit_ms").Int(); judged >= 10000 {
		t.Errorf("the request was held to %d ms, and not to what was learned", judged)
	}
}

func TestOneBrokenModelUnderAWildcardLeavesAlone(t *testing.T) {
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); gjson.GetBytes(body, "model").String() == "broken" {
			isDown(w, r)
			return
		}
		send(w, wholeStream("a"))
	})
	p := startProxy(t, a.block("a", "model *"), newTarget(t, streams(wholeStream("b"))).block("b", "model *", "tier 1"))
	broken := strings.Replace(streamBody, `"m"`, `"broken"`, 1)
	eventually(t, "the broken model has left", func() bool { return p.post(chatPath, broken).header.Get("LLM-Attempts") == "1" })
	p.post(chatPath, broken).from("b", 1)
	p.chat().from("a", 1)
}
