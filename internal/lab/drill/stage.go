package drill

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Model is the model that a stage serves, and smallerModel that of a degraded step.
const (
	Model        = "demo"
	smallerModel = "demo-small"
)

// The regions, nearest first.
const (
	LocalRegion = "us-east"
	NearRegion  = "eu-west"
	FarRegion   = "ap-south"
)

const (
	nearRoundTrip = 80 * time.Millisecond
	farRoundTrip  = 200 * time.Millisecond
	spread        = 0.25
	prefill       = 50 * time.Microsecond
	cacheTokens   = 1 << 20
	spareSlots    = 32
)

// Stage is a proxy in front of three simulated regions. A process can have one
// at a time.
type Stage struct {
	settings Settings
	regions  []*sim.Region // nearest first
	proxy    *embedded.Proxy
	client   *http.Client
	incident Incident
	// signature is that of the first reasoning seen. Every later call has it in its history.
	signature atomic.Pointer[string]
}

func startStage(ctx context.Context, s Settings, proxy Proxy, listen string, incident Incident, regions []sim.Options) (_ *Stage, err error) {
	stage := &Stage{
		settings: s,
		incident: incident,
		client:   &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096, DisableCompression: true}},
	}
	defer func() {
		if err != nil {
			stage.closeRegions()
		}
	}()
	for _, opts := range regions {
		region, err := sim.Start(opts)
		if err != nil {
			return nil, err
		}
		stage.regions = append(stage.regions, region)
	}
	config := proxy.config(s, incident, stage.regions, capacities(incident, regions))
	config.Listen, config.Quiet = listen, true
	if stage.proxy, err = embedded.Start(ctx, config); err != nil {
		return nil, err
	}
	return stage, nil
}

// regionOptions makes three regions that differ only in distance, each with
// slots for twice the load even when late, unless the incident says otherwise.
func regionOptions(s Settings, load workload, incident Incident, observe func(sim.Arrival)) []sim.Options {
	busy := s.FirstToken + time.Duration(load.promptTokens*float64(prefill)) + incident.think + s.Answer
	slotsFor := func(share float64, held time.Duration) int {
		return max(1, int(math.Round(share*load.rate*held.Seconds())))
	}
	region := func(number uint64, name string, roundTrip time.Duration) sim.Options {
		return sim.Options{
			Name: name, Models: append(incident.models(), smallerModel), Gauges: s.Gauges, Seed: 3*s.Seed + number, Observe: observe,
			Slots:     slotsFor(2, busy+s.lateness()) + spareSlots,
			RoundTrip: roundTrip, ConnectCost: 2 * roundTrip,
			FirstToken: s.FirstToken, Spread: cmp.Or(incident.spread, spread), Prefill: prefill, CacheTokens: cacheTokens,
			TokenGap:     time.Duration(float64(s.Answer) / max(1, load.outputTokens-1)),
			PingInterval: time.Second, Prose: true, Continues: true, Think: incident.think, Signs: incident.signs,
		}
	}
	local, near, far := region(0, LocalRegion, 0), region(1, NearRegion, nearRoundTrip), region(2, FarRegion, farRoundTrip)
	near.Continues = !incident.nearRestarts
	if incident.nearHolds > 0 {
		near.Slots = slotsFor(incident.nearHolds, busy)
	}
	if incident.hasBatch() {
		local.Slots += slotsFor(2*batchShare, batchLength*busy)
		near.Slots = slotsFor(incident.batchHolds, busy)
		far.Slots = near.Slots
	}
	return []sim.Options{local, near, far}
}

// capacities gives the fallbacks' slots by name. It is nil unless the incident has batch requests.
func capacities(incident Incident, regions []sim.Options) map[string]int {
	if !incident.hasBatch() {
		return nil
	}
	return map[string]int{NearRegion: regions[1].Slots, FarRegion: regions[2].Slots}
}

// URL returns the base URL an SDK would be given.
func (s *Stage) URL() string { return s.proxy.URL() + "/v1" }

// Local returns the region in which the proxy stands.
func (s *Stage) Local() *sim.Region { return s.regions[0] }

func (s *Stage) near() *sim.Region { return s.regions[1] }

// Close stops the proxy, then the regions.
func (s *Stage) Close() error {
	s.client.CloseIdleConnections()
	defer s.closeRegions()
	return s.proxy.Stop()
}

func (s *Stage) closeRegions() {
	for _, region := range s.regions {
		region.Close()
	}
}
