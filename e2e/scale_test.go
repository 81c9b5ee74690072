//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const largeTargets, largeClasses, largeModels, routesInUse = 200, 20, 50, 100

// startLarge gives each target some of the models. The first of a model's targets is its home.
func startLarge(t *testing.T, modelsOfEach int) *instance {
	region := startRegion(t, "", sim.Fault{})
	var app, matchers, rules strings.Builder
	for target := range largeTargets {
		fmt.Fprintf(&app, "target t%d %s {\ntier %d\n", target, region.URL(), target)
		for m := range modelsOfEach {
			fmt.Fprintf(&app, "model m%d\n", (target+m)%largeModels)
		}
		app.WriteString("}\n")
	}
	for class := range largeClasses {
		fmt.Fprintf(&app, "class c%d {\nttft p95 10m\n}\n", class)
		fmt.Fprintf(&matchers, "@c%[1]d query class=c%[1]d\n", class)
		fmt.Fprintf(&rules, "classify @c%[1]d c%[1]d\n", class)
	}
	admin, port := freePort(t), freePort(t)
	config := strings.Replace(fmt.Sprintf(hostCaddyfile, admin, "", &app, port), "llm_proxy", matchers.String()+"llm_proxy {\n"+rules.String()+"}", 1)
	host := &instance{start(t, nil, caddy, "run", "--config", writeTemp(t, "Caddyfile", config)), &http.Client{Timeout: patience}, "http://127.0.0.1:" + port, "http://127.0.0.1:" + admin}
	host.untilServing(t, host.origin+"/v1/models")
	return host
}

func (i *instance) useRoute(t *testing.T, route int) {
	body := fmt.Sprintf(`{"model":"m%d","stream":true,"max_tokens":2,"messages":[{"role":"user","content":"Hello"}]}`, route%largeModels)
	i.do(http.MethodPost, fmt.Sprintf("%s/v1/chat/completions?class=c%d", i.origin, route*largeClasses/routesInUse), body, "").want(t, http.StatusOK, "[DONE]")
}

// ownMegabytes leaves out the program's file, which the system can drop and read again.
func (i *instance) ownMegabytes(t *testing.T) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", i.cmd.Process.Pid))
	must(t, err)
	kilobytes, err := strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
	must(t, err)
	return kilobytes / 1000
}

func medianOf(count int, do func(int)) time.Duration {
	times := make([]time.Duration, count)
	for i := range times {
		began := time.Now()
		do(i)
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[count/2].Round(10 * time.Microsecond)
}

// Times are only logged. What makes them short is asserted: the number of series and lineups.
func TestALargeConfigPaysForWhatIsInUse(t *testing.T) {
	for _, modelsOfEach := range []int{2, largeModels} {
		t.Run(fmt.Sprint(modelsOfEach, " models at each target"), func(t *testing.T) {
			host := startLarge(t, modelsOfEach)
			idle := host.ownMegabytes(t)
			alone := medianOf(3*routesInUse, func(i int) { host.useRoute(t, i%routesInUse) })
			var series int
			scrape := func(int) {
				series = strings.Count(host.do(http.MethodGet, host.admin+"/metrics", "", "").body, "\ncaddy_llm_failover_")
			}
			scraping, status := medianOf(3, scrape), medianOf(3, func(int) { host.do(http.MethodGet, host.admin+"/llm_failover/status", "", "") })
			scraped := make(chan struct{})
			go func() {
				defer close(scraped)
				medianOf(3, scrape)
			}()
			beside := medianOf(routesInUse, func(i int) { host.useRoute(t, i) })
			<-scraped
			used := host.ownMegabytes(t)
			t.Logf("%d MB idle, %d MB in use; a scrape of %d series takes %s, a status %s; a request takes %s alone, %s beside scrapes", idle, used, series, scraping, status, alone, beside)
			if lineups := host.report("status", "lineups.#").Int(); lineups != routesInUse || series > 25_000 || idle > 150 || used > 250 {
				t.Errorf("there are %d lineups; want %d, at most 25,000 series, and at most 150 MB idle and 250 MB in use", lineups, routesInUse)
			}
			host.drain(t, http.MethodPost, "t199")
			if !host.report("status", `targets.#(name=="t199").drained`).Bool() {
				t.Error("the drain of a target that no lineup lists does not show")
			}
		})
	}
}
