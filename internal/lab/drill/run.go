package drill

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Progress is a run's state so far, over all its phases.
type Progress struct {
	Phase        string // calm, incident or recovery
	Elapsed      time.Duration
	Sent, Missed int
	FirstChoice  string
}

const progressInterval = 5 * time.Second

// Run plays one incident on a fresh proxy and fresh regions. It calls report
// on the caller's goroutine as each phase begins, and every few seconds.
func Run(ctx context.Context, s Settings, incident Incident, proxy Proxy, report func(Progress)) (Result, error) {
	if err := s.Validate(); err != nil {
		return Result{}, err
	}
	load, err := newWorkload(s, incident)
	if err != nil {
		return Result{}, err
	}
	if incident.hasBatch() {
		load = load.withBatch(s)
	}
	book := newLedger(s)
	stage, err := startStage(ctx, s, proxy, "127.0.0.1:0", incident, regionOptions(s, load, incident, book.observe))
	if err != nil {
		return Result{}, err
	}
	p := &player{settings: s, stage: stage, ledger: book, report: report, script: incident.script(s)}
	if incident.nearLate > 0 {
		err = stage.near().SetFault(sim.Fault{Kind: sim.Late, Share: incident.nearLate, Delay: s.lateness()})
	}
	if err == nil {
		err = p.play(ctx, load.calls)
	}
	if err := errors.Join(err, stage.Close()); err != nil {
		return Result{}, err
	}
	result := book.result()
	result.Incident, result.Proxy = incident.Name, proxy
	result.LagMillis = float64(p.lag.Microseconds()) / 1000
	return result, nil
}

// player keeps one run's timeline.
type player struct {
	settings Settings
	stage    *Stage
	ledger   *ledger
	report   func(Progress)
	script   []faultChange // those still to come
	start    time.Time
	reported Progress
	lag      time.Duration // the longest that a call went out after it was due
}

// play is an open loop: a call goes out when it is due, however many are
// unanswered. Fault changes share its goroutine, so a call due during the
// incident is never sent before the fault is in place.
func (p *player) play(ctx context.Context, calls []Call) error {
	var senders sync.WaitGroup
	defer senders.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()

	p.start = time.Now()
	p.ledger.begin(p.start)
	for _, call := range calls {
		if err := p.advance(ctx, call.At); err != nil {
			return err
		}
		if p.ledger.settledHome() {
			break
		}
		if call.At < p.settings.incidentEnd() {
			p.lag = max(p.lag, time.Since(p.start)-call.At)
		}
		senders.Go(p.sender(ctx, call))
		p.reportProgress(call.At)
	}
	if err := p.advance(ctx, p.settings.incidentEnd()); err != nil {
		return err
	}
	senders.Wait()
	return ctx.Err()
}

// sender enters a call in the ledger, and returns the function that makes it.
func (p *player) sender(ctx context.Context, call Call) func() {
	if !call.batch {
		number := p.ledger.open(call.At)
		return func() { p.ledger.close(number, p.stage.Send(ctx, number, call, p.start.Add(call.At))) }
	}
	number := p.ledger.openBatch(call.At)
	return func() {
		ctx, giveUp := context.WithDeadline(ctx, p.start.Add(p.settings.longestRun()+p.settings.batchPatience()))
		defer giveUp()
		p.ledger.closeBatch(number, p.stage.sendBatch(ctx, number, call))
	}
}

// advance waits until a time into the run, changing faults on the way.
func (p *player) advance(ctx context.Context, to time.Duration) error {
	for ; len(p.script) > 0 && p.script[0].at <= to; p.script = p.script[1:] {
		if err := WaitUntil(ctx, p.start.Add(p.script[0].at)); err != nil {
			return err
		}
		if err := p.stage.Local().SetFault(p.script[0].fault); err != nil {
			return err
		}
	}
	return WaitUntil(ctx, p.start.Add(to))
}

func (p *player) reportProgress(at time.Duration) {
	phase := "recovery"
	if at < p.settings.Calm {
		phase = "calm"
	} else if at < p.settings.incidentEnd() {
		phase = "incident"
	}
	if phase != p.reported.Phase || at/progressInterval != p.reported.Elapsed/progressInterval {
		p.reported = p.ledger.progress(phase, at)
		p.report(p.reported)
	}
}

// WaitUntil returns at the given time, or with the context's error before it.
func WaitUntil(ctx context.Context, when time.Time) error {
	timer := time.NewTimer(time.Until(when))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
