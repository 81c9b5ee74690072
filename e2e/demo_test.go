//go:build unix

package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

// openDemo starts a demo, and shows its page.
func openDemo(t *testing.T) (b *tab, demo *process) {
	t.Helper()
	b, demo = newTab(t), start(t, nil, caddy, "llm-failover", "demo", "--listen", "127.0.0.1:0")
	b.do(chromedp.Navigate(demo.untilPrinted(t, `(http://127\.0\.0\.1:\d+/status)\n`)))
	b.untilShown("#buttons", "Demo")
	return b, demo
}

// recordHeadlines keeps each headline that the page shows from now on, in window.headlines.
func (b *tab) recordHeadlines() {
	b.t.Helper()
	b.eval(`(window.headlines = [], new MutationObserver(() => headlines.push(document.querySelector("h1").textContent))
		.observe(document.querySelector("#verdict"), {subtree: true, childList: true, characterData: true}))`)
}

func (b *tab) wantNoHeadline(words string) {
	b.t.Helper()
	if all := b.eval(`headlines.join("\n")`); all == "" || strings.Contains(all, words) {
		b.t.Errorf("want headlines, and none with %q; got:\n%s", words, all)
	}
}

// The script keeps its own time, so a cycle that does not recover shows as one outage too many.
func TestTheDemoRecoversInEveryCycle(t *testing.T) {
	t.Parallel()
	b, demo := openDemo(t)
	b.recordHeadlines()
	printed := func(story string) int { return strings.Count(demo.output(t), story) }
	for cycle := 1; cycle <= 5; cycle++ {
		b.untilShown("h1", "instead of us-east")
		demo.until(t, "the end of an outage", func(context.Context) bool { return printed("us-east works again") >= cycle })
		b.untilShown("h1", "All is well: traffic goes to us-east$")
		if got := printed("us-east works again"); got != cycle {
			t.Fatalf("after outage %d, the page was well only after outage %d:\n%s", cycle, got, b.eval(`headlines.join("\n")`))
		}
	}
	// Batch work waits as jobs, and a job's failed try is repeated.
	b.wantNoHeadline("Requests are failing")
}

func TestThePageIsTrueThroughSlownessAndAStall(t *testing.T) {
	t.Parallel()
	b, demo := openDemo(t)
	admin := demo.untilPrinted(t, `status --address (\S+)\n`)
	// lasts waits for so many more rounds of the demo's traffic, which come once a second.
	lasts := func(rounds int) {
		want := strings.Count(demo.output(t), "  manual") + rounds
		demo.until(t, "more rounds", func(context.Context) bool { return strings.Count(demo.output(t), "  manual") >= want })
	}
	b.press("healthy")
	lasts(5)
	b.recordHeadlines()
	b.press("slow")
	lasts(10)
	b.press("healthy")
	b.untilShown("h1", "All is well")
	lasts(5)
	b.wantNoHeadline("Outage")

	b.press("stall")
	lasts(12)
	b.untilShown("#jobs", "queued, the oldest for .*They wait because us-east fails")
	b.untilShown("#verdict small", `batch, last minute: \d+ requests.*interactive, last minute: \d+ requests, 0 failed`)
	if output := runToEnd(t, caddy, "llm-failover", "status", "--address", admin); !strings.Contains(output, "They wait because") {
		t.Errorf("status gave:\n%s", output)
	}

	// The jobs must be gone before the script's next outage is over.
	b.do(chromedp.Click(chromedp.CSS(`[data-press="script"]`)))
	b.untilShown("#jobs", "None waits or runs")
	b.untilShown("h1", "All is well: traffic goes to us-east$")
	if _, since, _ := strings.Cut(demo.output(t), "The script is paused"); strings.Count(since, "us-east works again") > 1 {
		t.Errorf("mending did not restore it:\n%s", b.eval(`headlines.join("\n")`))
	}
}

func TestThePageOnAPhone(t *testing.T) {
	b, demo := openDemo(t)
	b.do(chromedp.EmulateViewport(360, 640))
	b.press("healthy")
	b.untilShown("summary", "first choice")
	const small = `[...document.querySelectorAll("button, summary")].filter((e) => Math.min(e.offsetWidth, e.offsetHeight) < 44).map((e) => e.textContent)`
	if got := b.eval(small); got != "" || b.eval(`document.documentElement.scrollWidth <= innerWidth`) != "true" {
		t.Errorf("the page is too wide, or these are too small for a finger: %s", got)
	}
	const chevron = `getComputedStyle(document.querySelector("summary"), "::after").transform`
	closed := b.eval(chevron)
	b.eval(`document.querySelector("summary").click()`)
	if open := b.eval(chevron); closed == "none" || open == closed {
		t.Errorf("a cell's mark is %s when closed, and %s when open", closed, open)
	}

	demo.signal(t, os.Interrupt)
	must(t, demo.wait(t))
	b.eval(`document.querySelector("#buttons [data-press]").click()`)
	b.untilShown("#buttons", "That failed")
	b.until(`!document.querySelector("#buttons [role=alert]")`)
}
