package wire_test

import (
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestSealedReasoningIsNoStateAndIsRemovedAlone(t *testing.T) {
	const seal = `"` + wire.SealPrefix + `0a1b2c3d.thinking.U0lH"`
	// What stands between « and » must go.
	for api, body := range map[*wire.API]string{
		wire.Messages: `{"model":"m", "messages":[{"role":"user","content":"a"},{"role":"assistant","content":[«{"type":"thinking","thinking":"t","signature":` + seal + `},»` +
			`{"type":"thinking","thinking":"own","signature":""}, {"type":"text","text":` + seal + `}]}«,{"role":"assistant","content":[{"type":"thinking","signature":` + seal + `}]}»]}`,
		wire.Chat: `{"model":"m","messages":[{"role":"assistant","reasoning_content":"own"},{"role":"assistant"«,"reasoning_content":"t"»,"content":"a"` +
			`«,"reasoning_details":[{"signature":` + seal + `}]»}]}`,
		wire.Responses: `{"model":"m","input":[{"role":"user","content":"a"}«,{"type":"reasoning","id":"rs_1","content":[],"encrypted_content":` + seal + `}»]}`,
	} {
		request, problem := wire.ReadRequest(api, []byte(strings.NewReplacer("«", "", "»", "").Replace(body)))
		if problem != nil || len(request.State) > 0 {
			t.Fatalf("%s: %v, %+v", api.Name, problem, request)
		}
		var want string
		for piece := range strings.SplitSeq(body, "»") {
			kept, _, _ := strings.Cut(piece, "«")
			want += kept
		}
		if got := string(request.Unsealed().Body()); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", api.Name, got, want)
		}
		if plain, _ := wire.ReadRequest(api, []byte(want)); plain.Unsealed() != plain {
			t.Errorf("%s: a request without a seal was edited", api.Name)
		}
	}
}
