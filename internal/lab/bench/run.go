package bench

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// warmUp outlasts the plugin's first probes, which a running proxy does not pay for.
	warmUp = 1500 * time.Millisecond
	// hangTimeout turns a proxy that has stopped answering into an error.
	hangTimeout = 2 * time.Minute
	// spareFiles covers the connections that the plugin keeps warm.
	spareFiles = 3000
)

// Options says what to compare.
type Options struct {
	// Caddy and Nginx are the programs' paths.
	Caddy, Nginx string
	Proxies      []Proxy
	Workloads    []Workload
	Rounds       int
	// Turn is how long each proxy is loaded in each round.
	Turn time.Duration
	// ProfileDir, when set, receives the plugin's profiles. They come from a run of their own.
	ProfileDir string
	// OnRound, if set, is told of each round as it begins.
	OnRound func(workload string, round int)
}

// reading is one proxy's turn. Times are in microseconds and memory in bytes.
type reading struct {
	requests                               int
	cpu, added, addedP99, memory, ofStream float64
}

// Run measures each workload. After an error it returns the results that came before.
func Run(ctx context.Context, o Options) ([]Result, error) {
	for _, w := range o.Workloads {
		if err := allowFiles(2*w.streams + min(w.streams, spareFiles)); err != nil {
			return nil, err
		}
	}
	var results []Result
	for _, w := range o.Workloads {
		readings, err := o.runWorkload(ctx, w)
		if err != nil {
			return results, fmt.Errorf("%s: %w", w.Name, err)
		}
		results = append(results, summarize(w, o.Proxies, readings)...)
	}
	return results, nil
}

// contest is one workload under way.
type contest struct {
	Options
	workload Workload
	upstream *upstream
}

func (o Options) runWorkload(ctx context.Context, w Workload) (map[Proxy][]reading, error) {
	u, err := startUpstream(ctx, w)
	if err != nil {
		return nil, err
	}
	defer u.stop()
	c := contest{o, w, u}
	readings := make(map[Proxy][]reading)
	if w.streams > 0 {
		err = c.alternate(readings, func() (turn, error) {
			return func(proxy Proxy) (reading, error) { return c.holdStreams(ctx, proxy) }, nil
		})
	} else {
		err = c.loadInTurn(ctx, readings)
	}
	if err == nil && o.ProfileDir != "" {
		err = c.profile(ctx)
	}
	return readings, err
}

type turn func(Proxy) (reading, error)

// alternate gives each proxy a turn in each round. A different one goes first each time.
func (c contest) alternate(readings map[Proxy][]reading, beginRound func() (turn, error)) error {
	for round := range c.Rounds {
		if c.OnRound != nil {
			c.OnRound(c.workload.Name, round+1)
		}
		take, err := beginRound()
		if err != nil {
			return err
		}
		first := round % len(c.Proxies)
		for _, proxy := range slices.Concat(c.Proxies[first:], c.Proxies[:first]) {
			got, err := take(proxy)
			if err != nil {
				return fmt.Errorf("%s: %w", proxy, err)
			}
			readings[proxy] = append(readings[proxy], got)
		}
	}
	return nil
}

// loadInTurn keeps each proxy running for all rounds. Each round first calls the upstream directly.
func (c contest) loadInTurn(ctx context.Context, readings map[Proxy][]reading) error {
	processes := make(map[Proxy]*process)
	loads := make(map[Proxy]*load)
	for _, proxy := range c.Proxies {
		p, err := c.start(ctx, proxy, c.upstream, false)
		if err != nil {
			return fmt.Errorf("%s: %w", proxy, err)
		}
		defer p.stop()
		processes[proxy], loads[proxy] = p, newLoad(p.address, c.workload)
		if _, err := runBounded(ctx, loads[proxy], min(warmUp, 2*c.Turn)); err != nil {
			return fmt.Errorf("%s: %w", proxy, p.explain(err))
		}
	}
	direct := newLoad(c.upstream.addresses[0], c.workload)
	return c.alternate(readings, func() (turn, error) {
		waits, err := runBounded(ctx, direct, c.Turn/2)
		if err != nil {
			return nil, fmt.Errorf("calling the upstream directly: %w", err)
		}
		return func(proxy Proxy) (reading, error) {
			got, err := c.measure(ctx, processes[proxy], loads[proxy])
			got.added, got.addedP99 = got.added-median(waits), got.addedP99-p99(waits)
			return got, processes[proxy].explain(err)
		}, nil
	})
}

func runBounded(ctx context.Context, l *load, length time.Duration) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, length+hangTimeout)
	defer cancel()
	return l.run(ctx, length)
}

// cpuDuring returns the CPU time, in microseconds, that a process used during some work.
func (p *process) cpuDuring(work func() error) (float64, error) {
	before, err := cpuTime(p.cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := cpuTime(p.cmd.Process.Pid)
	return micros(after - before), err
}

func (c contest) measure(ctx context.Context, p *process, l *load) (reading, error) {
	var waits []float64
	cpu, err := p.cpuDuring(func() (err error) {
		waits, err = runBounded(ctx, l, c.Turn)
		return err
	})
	if err != nil {
		return reading{}, err
	}
	memory, err := residentBytes(p.cmd.Process.Pid)
	return reading{requests: len(waits), cpu: cpu / float64(len(waits)), added: median(waits), addedP99: p99(waits), memory: memory}, err
}

// holdStreams uses a new process, since memory that an earlier round took is not given back at once.
func (c contest) holdStreams(ctx context.Context, proxy Proxy) (reading, error) {
	ctx, cancel := context.WithTimeout(ctx, hangTimeout)
	defer cancel()
	p, err := c.start(ctx, proxy, c.upstream, false)
	if err != nil {
		return reading{}, err
	}
	defer p.stop()
	// One request from each client pages the program in, which is no cost of a stream.
	l := newLoad(p.address, c.workload)
	if _, err := l.run(ctx, 0); err != nil {
		return reading{}, p.explain(err)
	}
	idle, err := residentBytes(p.cmd.Process.Pid)
	if err != nil {
		return reading{}, err
	}
	got, streams := reading{requests: c.workload.streams}, float64(c.workload.streams)
	cpu, err := p.cpuDuring(func() error {
		return l.hold(ctx, c.upstream, c.workload.streams, func() (err error) {
			got.memory, err = residentBytes(p.cmd.Process.Pid)
			return err
		})
	})
	got.cpu, got.ofStream = cpu/streams, (got.memory-idle)/streams
	return got, p.explain(err)
}
