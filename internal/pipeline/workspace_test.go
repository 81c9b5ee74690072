package pipeline_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const messagesRoute = "/v1/messages"

// threeTenants has two that share a workspace.
var threeTenants = tenantBlock("acme", "workspace team") + tenantBlock("partner", "workspace team") + tenantBlock("other")

func naming(members, id string) string {
	return `{"model":"m",` + strings.ReplaceAll(members, "ID", fmt.Sprintf("%q", id)) + "}"
}

const namesFile = `"input":[{"role":"user","content":[{"type":"input_file","file_id":ID}]}]`

func TestAnIDBelongsToTheWorkspaceThatFirstNamesIt(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, `{}`))
	p := startSite(t, "llm_proxy {\npass /v1/responses/input_tokens\n}", noProbes+a.block("a")+threeTenants)
	var fresh int
	for path, places := range map[string][]string{
		responsesPath: {
			namesFile, `"conversation":ID`, `"conversation":{"id":ID}`, `"prompt":{"id":ID}`,
			`"prompt":{"variables":{"Any name":{"type":"input_file","file_id":ID}}}`,
			`"input":[{"type":"item_reference","id":ID}]`, `"input":[{"id":ID}]`, `"input":[{"type":"reasoning","id":ID,"summary":[]}]`,
			`"input":[{"type":"item_reference","id":ID,"role":"user","content":"x"}]`,
			`"input":[{"id":ID,"type":"item_reference","id":"twice","type":"message"}]`,
			`"input":[{"type":"code_interpreter_call","container_id":ID}]`, `"input":[{"type":"shell_call","environment":{"container_id":ID}}]`,
			`"input":[{"type":"function_call_output","output":[{"file_id":ID}]}]`, `"input":[{"type":"computer_call_output","output":{"file_id":ID}}]`,
			`"input":[{"type":"mcp_approval_response","approval_request_id":ID}]`, `"input":[{"type":"image_generation_call","id":ID}]`,
			`"input":[{"type":"additional_tools","tools":[{"vector_store_ids":[ID]}]}]`,
			`"tools":[{"vector_store_ids":[ID,"v1","v2","v3","v4","v5"]}]`, `"tools":[{"container":ID}]`, `"tools":[{"container":{"file_ids":[ID]}}]`,
			`"tools":[{"environment":{"container_id":ID}}]`, `"tools":[{"environment":{"file_ids":[ID]}}]`,
			`"tools":[{"environment":{"skills":[{"skill_id":ID}]}}]`, `"tools":[{"input_image_mask":{"file_id":ID}}]`, `"tools":[{"tunnel_id":ID}]`,
		},
		responsesPath + "/compact":      {namesFile},
		responsesPath + "/input_tokens": {namesFile, `"conversation":ID`},
		chatPath: {
			`"messages":[{"content":[{"file":{"file_id":ID}}]}]`, `"messages":[{"audio":{"id":ID}}]`, `"extra_body":{"google":{"cached_content":ID}}`,
		},
		messagesRoute: {
			`"container":ID`, `"container":{"id":ID}`, `"container":{"skills":[{"type":"custom","skill_id":ID}]}`, `"thread":{"previous_message_id":ID}`,
			`"messages":[{"content":[{"type":"container_upload","file_id":ID}]}]`, `"messages":[{"content":[{"source":{"file_id":ID}}]}]`,
			`"messages":[{"content":[{"content":[{"source":{"content":[{"source":{"file_id":ID}}]}}]}]}]`,
			`"messages":[{"content":[{"content":{"content":{"source":{"file_id":ID}}}}]}]`,
		},
		messagesRoute + "/count_tokens": {`"messages":[{"content":[{"source":{"file_id":ID}}]}]`},
	} {
		for _, members := range places {
			fresh++
			id := fmt.Sprint("skill_", fresh)
			body := naming(members, id)
			p.post(path, body, as("acme")...).from("a", 1)
			p.post(path, body, as("partner")...).from("a", 1)
			if got := p.post(path, body, as("other")...); got.status != http.StatusNotFound || !strings.Contains(got.body, id) {
				t.Errorf("another workspace got %d %s for %s %s", got.status, got.body, path, body)
			}
		}
	}
	wantRequests(t, a, 2*fresh)

	// These are nobody's: the provider's own skills, and the ids of items that bring their content.
	for _, tenant := range []string{"acme", "other"} {
		p.post(messagesRoute, naming(`"container":{"skills":[{"type":"anthropic","skill_id":ID}]}`, "xlsx"), as(tenant)...).from("a", 1)
		p.post(responsesPath, naming(`"input":[{"id":ID,"role":"assistant","content":"hi"}]`, "msg_1"), as(tenant)...).from("a", 1)
	}
}

func TestAnIDBelongsToTheWorkspaceThatItWasIssuedTo(t *testing.T) {
	var calls []string
	for i := range 200 {
		calls = append(calls, fmt.Sprintf(`{"type":"function_call","id":"fc_%d","arguments":"{}"}`, i))
	}
	response := `{"id":"resp_1","output":[{"type":"reasoning","id":"rs_1","encrypted_content":"x"},{"type":"code_interpreter_call","id":"ci_1","container_id":"cntr_1"},` +
		`{"type":"message","id":"msg_1","role":"assistant","content":[{"text":"hi","annotations":[{"file_id":"cfile_1"}]}]},` + strings.Join(calls, ",") + `]}`
	const message = `{"id":"msg_2","container":{"id":"container_1"},"content":[{"content":{"content":[{"file_id":"file_2"}]}}],"stop_reason":"end_turn"}`
	event := func(kind, members string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\":%q%s}\n\n", kind, kind, members)
	}
	for name, tc := range map[string]struct {
		stream             bool
		responses, message http.HandlerFunc
	}{
		"whole": {false, answers(http.StatusOK, response), answers(http.StatusOK, message)},
		"streamed": {
			true, streams(event("response.output_text.delta", `,"delta":"hi"`) + event("response.completed", `,"response":`+response)),
			streams(event("message_start", `,"message":{"id":"msg_2"}`) + event("content_block_start", `,"index":0,"content_block":{"content":{"content":[{"file_id":"file_2"}]}}`) +
				event("content_block_stop", `,"index":0`) + event("message_delta", `,"delta":{"stop_reason":"end_turn","container":{"id":"container_1"}}`) + event("message_stop", "")),
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, answers(http.StatusOK, `{}`)), newTarget(t, tc.responses)
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"), threeTenants)
			p.drain(http.MethodPost, "a")
			p.post(responsesPath, fmt.Sprintf(`{"model":"m","stream":%t}`, tc.stream), as("acme")...).from("b", 1)
			b.set(tc.message)
			p.post(messagesRoute, fmt.Sprintf(`{"model":"m","stream":%t,"thread":{"type":"create"}}`, tc.stream), as("acme")...).from("b", 1)
			p.drain(http.MethodDelete, "a")
			b.set(answers(http.StatusOK, `{}`))

			check := func(path, members, id, target string) {
				t.Helper()
				if got := p.post(path, naming(members, id), as("other")...); got.status != http.StatusNotFound {
					t.Errorf("another workspace got %d for %s", got.status, id)
				}
				p.post(path, naming(members, id), as("partner")...).from(target, 1)
			}
			for _, id := range []string{"rs_1", "ci_1", "msg_1", "fc_0", "fc_199"} {
				check(responsesPath, `"input":[{"type":"item_reference","id":ID}]`, id, "b")
			}
			check(responsesPath, `"previous_response_id":ID`, "resp_1", "b")
			check(responsesPath, `"tools":[{"container":ID}]`, "cntr_1", "b")
			check(responsesPath, namesFile, "cfile_1", "b")
			check(messagesRoute, `"container":ID`, "container_1", "b")
			check(messagesRoute, `"messages":[{"content":[{"file_id":ID}]}]`, "file_2", "b")
			check(messagesRoute, `"thread":{"previous_message_id":ID}`, "msg_2", "b")
			// A comparison of caches binds nothing.
			check(responsesPath, `"prompt_cache_options":{"comparison_response_id":ID}`, "resp_1", "a")
			check(messagesRoute, `"diagnostics":{"previous_message_id":ID}`, "msg_2", "a")
		})
	}
}

func TestARefusedOrExplainedRequestClaimsNothing(t *testing.T) {
	p := startProxy(t, newTarget(t, answers(http.StatusOK, `{}`)).block("a"), threeTenants)
	p.post(responsesPath, naming(namesFile, "taken"), as("acme")...).from("a", 1)
	p.post(responsesPath, naming(`"prompt":{"id":"taken"},`+namesFile, "free"), as("other")...).fails(http.StatusNotFound, "state_not_found")
	p.ask(http.MethodPost, "/llm_failover/explain?tenant=other&path="+responsesPath, naming(namesFile, "free")).holds("tenant", "other")
	p.post(responsesPath, naming(namesFile, "free"), as("acme")...).from("a", 1)
}

func TestOfTwoWorkspacesThatNameAnIDAtOnceOneGetsIt(t *testing.T) {
	for name, option := range map[string]func(*testing.T) string{
		"file":  func(*testing.T) string { return "" },
		"redis": func(t *testing.T) string { return "store redis " + testenv.StartRedis(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, newTarget(t, answers(http.StatusOK, `{}`)).block("a"), threeTenants, option(t))
			var statuses [20][2]int
			var callers sync.WaitGroup
			for i := range statuses {
				for j, tenant := range []string{"acme", "other"} {
					callers.Go(func() {
						statuses[i][j] = p.post(responsesPath, naming(namesFile, fmt.Sprint("file-", i)), as(tenant)...).status
					})
				}
			}
			callers.Wait()
			for _, pair := range statuses {
				if min(pair[0], pair[1]) != http.StatusOK || max(pair[0], pair[1]) != http.StatusNotFound {
					t.Errorf("the two got %v", pair)
				}
			}
		})
	}
}

func TestPinsKeptByTenantStayTheirTenantsAndFollowItIntoAWorkspace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	var stored []store.Pin
	// The last is the digest of the text "sealed".
	for _, key := range []string{"response:resp_1", "conversation:conv_1", "item:acme:file_1", "signed:acme:c9d0036bed6744bcdf692fc980d8717d"} {
		stored = append(stored, store.Pin{Key: key, Owner: "acme", Target: "b", Expires: time.Now().Add(time.Hour)})
	}
	file := boltstore.New(path)
	if err := file.PutPins(t.Context(), stored, time.Now()); err != nil {
		t.Fatal(err)
	}
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	a, b := newTarget(t, answers(http.StatusOK, `{}`)), newTarget(t, answers(http.StatusOK, `{}`))
	for _, tenants := range []string{tenantBlock("acme") + tenantBlock("other"), threeTenants} {
		t.Run("", func(t *testing.T) {
			p := startProxy(t, a.block("a"), b.block("b", "tier 1"), tenants, "store file "+path)
			for _, body := range []string{nextTurn("resp_1"), naming(`"conversation":ID`, "conv_1"), naming(namesFile, "file_1")} {
				p.post(responsesPath, body, as("other")...).fails(http.StatusNotFound, "state_not_found")
				p.post(responsesPath, body, as("acme")...).from("b", 1)
				if tenants == threeTenants {
					p.post(responsesPath, body, as("partner")...).from("b", 1)
				}
			}
			p.post(responsesPath, naming(`"input":[{"encrypted_content":ID}]`, "sealed"), as("acme")...).from("b", 1)
		})
	}
}

func TestARequestWithTooManyIDsToCheckIsRefused(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, `{}`))
	p := startProxy(t, a.block("a"), threeTenants)
	references := func(count, distinct int) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(`{"id":"msg_%d"}`, i%distinct)
		}
		return `{"model":"m","input":[` + strings.Join(items, ",") + `]}`
	}
	p.post(responsesPath, references(20_000, 10), as("acme")...).from("a", 1)
	p.post(responsesPath, references(10_001, 10_001), as("acme")...).fails(http.StatusBadRequest, "too_many_ids")
}
