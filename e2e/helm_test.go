//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const chart = "../deploy/helm"

// helm needs no cluster for lint and template, and is shown none.
func helm(t *testing.T, args ...string) (output string, err error) {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("HELM"), "helm"))
	if err != nil {
		testenv.Missing(t, "needs helm on PATH, or named by HELM")
	}
	p := start(t, nil, program, args...)
	err = p.wait(t)
	return p.output(t), err
}

func writeTemp(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func renderCaddyfile(t *testing.T, args ...string) string {
	t.Helper()
	rendered, err := helm(t, append([]string{"template", "llm", chart, "--show-only", "templates/configmap.yaml"}, args...)...)
	must(t, err)
	_, caddyfile, _ := strings.Cut(rendered, "Caddyfile: |\n")
	return caddyfile
}

func TestTheChartsExampleLintsAndLoads(t *testing.T) {
	values := []string{"--values", chart + "/example-values.yaml", "--set", "serviceMonitor.enabled=true,otlpEndpoint=http://127.0.0.1:1", "--set", "podLabels.use=true,env[0].name=A,env[0].value=b"}
	_, err := helm(t, append([]string{"lint", "--strict", chart}, values...)...)
	must(t, err)
	rendered, err := helm(t, append([]string{"template", "llm", chart}, values...)...)
	must(t, err)
	for _, want := range []string{"kind: ServiceMonitor", "kind: PodDisruptionBudget", "terminationGracePeriodSeconds: 620", `secretName: "llm-keys"`, `use: "true"`} {
		if !strings.Contains(rendered, want) {
			t.Errorf("the manifests lack %s", want)
		}
	}
	key := writeTemp(t, "key", "a-key")
	caddyfile := strings.NewReplacer("/keys/hosted", key, "/keys/apps", key).Replace(renderCaddyfile(t, values...))
	must(t, start(t, []string{"OTEL_TRACES_EXPORTER=none"}, caddy, "validate", "--config", writeTemp(t, "Caddyfile", caddyfile)).wait(t))
}

func TestTheChartRefusesWhatWouldBeLost(t *testing.T) {
	for config, want := range map[string]string{"": "config is empty", "tenant a {\n  budget 5 per day\n}": "would lose", "target a URL {\n  capacity 5\n}": "each pod would take"} {
		if output, err := helm(t, "template", "llm", chart, "--set-file", "config="+writeTemp(t, "config", config)); err == nil || !strings.Contains(output, want) {
			t.Errorf("got %v and %q, want a refusal with %q", err, output, want)
		}
	}
}

func TestTheChartsCaddyfileFailsOverAndLeavesGracefully(t *testing.T) {
	down, well := startRegion(t, "", sim.Fault{Kind: sim.Refuse}), startRegion(t, "provider-key", sim.Fault{})
	config := fmt.Sprintf("target first %s {\nmodel tiny\n}\ntarget second %s {\nmodel tiny\ntier 1\napi_key {file.%s}\n}\ntenant apps {\nkey {file.%s}\n}",
		down.URL(), well.URL(), writeTemp(t, "provider", "provider-key\n"), writeTemp(t, "tenant", clientKey))
	port, metrics := freePort(t), freePort(t)
	caddyfile := renderCaddyfile(t, "--set-file", "config="+writeTemp(t, "config", config),
		"--set", fmt.Sprintf("bind=127.0.0.1,ports.http=%s,ports.metrics=%s,ports.admin=%s,shutdown.delaySeconds=3", port, metrics, freePort(t)))
	pod := &instance{process: start(t, nil, caddy, "run", "--config", writeTemp(t, "Caddyfile", caddyfile)), client: forgetfulClient(), origin: "http://127.0.0.1:" + port}
	pod.untilServing(t, pod.origin+"/ready")

	streamedCalls[0].wantRecital(t, pod.origin, "second")
	pod.chat(model, "").want(t, http.StatusUnauthorized, "")
	pod.do(http.MethodGet, "http://127.0.0.1:"+metrics+"/metrics", "", "").want(t, http.StatusOK, "caddy_llm_failover_requests_total")
	pod.terminate(t)
	must(t, pod.wait(t))
}
