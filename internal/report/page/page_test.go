package page

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

func call(t *testing.T, handler http.Handler, method, target string) *httptest.ResponseRecorder {
	t.Helper()
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, target, http.NoBody))
	return response
}

var handler = Handler(func() status.Detailed { return status.Detailed{Report: status.Report{LocalRegion: "<b>"}} })

func TestOnlyReads(t *testing.T) {
	for target, want := range map[string]string{"/a/b/": "<!doctype html>", "/?token=1&" + DataQuery: `"local_region":"\u003cb\u003e"`} {
		get, head := call(t, handler, http.MethodGet, target), call(t, handler, http.MethodHead, target)
		if !strings.Contains(get.Body.String(), want) || get.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("GET %s: got %v and no %s", target, get.Header(), want)
		}
		if head.Code != http.StatusOK || head.Body.Len() > 0 || head.Header().Get("Content-Length") != get.Header().Get("Content-Length") {
			t.Errorf("HEAD %s: got %d, %v and %d bytes", target, head.Code, head.Header(), head.Body.Len())
		}
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions} {
			if got := call(t, handler, method, target); got.Code != http.StatusMethodNotAllowed || got.Header().Get("Allow") != "GET, HEAD" {
				t.Errorf("%s %s: got %d, %v", method, target, got.Code, got.Header())
			}
		}
	}
}

func TestPolicyAllowsJustWhatIsInline(t *testing.T) {
	for name, h := range map[string]http.Handler{"real": handler, "demo": http.HandlerFunc(ServeDemo)} {
		response := call(t, h, http.MethodGet, "/")
		body, policy := response.Body.String(), response.Header().Get("Content-Security-Policy")
		for _, tag := range []string{"style", "script"} {
			inline := regexp.MustCompile(`(?s)<`+tag+`[^>]*>(.*?)</`+tag).FindAllStringSubmatch(body, -1)
			if len(inline) != 1 || !strings.Contains(policy+";", tag+"-src "+hashSource(inline[0][1])+";") {
				t.Errorf("%s: the policy %q does not fit the %d %s elements", name, policy, len(inline), tag)
			}
		}
		// The first would change how a script is parsed, and Caddy's templates handler would act on the second.
		if found := regexp.MustCompile(`<script(?s:.*)<!--|\{\{|innerHTML|outerHTML|insertAdjacentHTML`).FindString(body); found != "" {
			t.Errorf("%s: the page holds %.40q", name, found)
		}
		if hasButtons := strings.Contains(body, "POST"); hasButtons != (name == "demo") {
			t.Errorf("%s: it can post: %v", name, hasButtons)
		}
	}
}
