package redisstore

import (
	"context"
	_ "embed"
	"encoding/json"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed divide.lua
	divideSource string
	//go:embed fleet.lua
	fleetSource string

	exchangeScript = newScript(manages, divideSource+fleetSource, "exchange(cjson.decode(ARGV[1]), ARGV[2], server_time())")
	leaveScript    = newScript(manages, divideSource+fleetSource, "leave(ARGV[1])")
)

// ShareLease is how long an instance's shares outlast its last exchange.
const ShareLease = 3 * time.Second

// Report is what an instance tells the fleet.
type Report struct {
	Instance string `json:"instance"`
	// Sequence rises with each report of an instance.
	Sequence int64 `json:"sequence"`
	// Needs has one entry for each capacity. One left out is given up.
	Needs     []Need     `json:"needs,omitempty"`
	Cooldowns []Cooldown `json:"cooldowns,omitempty"`
	// Seen is that of the last Answer, or empty.
	Seen string `json:"seen,omitempty"`
}

// Need is an instance's use of one capacity.
type Need struct {
	Name     string `json:"name"`
	Capacity int    `json:"capacity"`
	// Holding is the most that it can have in flight until it hears the answer:
	// its present share, or what is in flight if that is more.
	Holding int `json:"holding"`
	Wanted  int `json:"wanted"`
}

// Cooldown gives the time left and not the end, which would depend on a clock.
type Cooldown struct {
	Name       string `json:"name"`
	LeftMillis int64  `json:"left"`
}

// Answer is what the fleet tells an instance.
type Answer struct {
	Seen string
	// Joined means that the instance was unknown: it is new, its lease had
	// lapsed, or the server has lost its data.
	Joined    bool
	Instances int
	// Shares are in the order of the report's Needs.
	Shares []Share
	// Cooldowns are those of other instances since the report's Seen.
	Cooldowns []Cooldown
}

// Share is an instance's part of one capacity.
type Share struct {
	Slots int
	// Others counts the other instances that use the capacity, and OthersWant sums their demand.
	Others, OthersWant int
}

// Exchange renews an instance's lease, divides each capacity afresh and trades
// cooldowns. A share never takes a slot that another instance may be using.
func (s *Store) Exchange(ctx context.Context, report Report) (Answer, error) {
	return s.exchange(ctx, exchangeScript, report)
}

func (s *Store) exchange(ctx context.Context, script *redis.Script, report Report, more ...any) (Answer, error) {
	encoded, err := json.Marshal(report)
	if err != nil {
		return Answer{}, err
	}
	r, err := s.run(ctx, script, append([]any{encoded, ShareLease.Milliseconds()}, more...)...)
	if err != nil {
		return Answer{}, err
	}
	answer := Answer{Seen: r.text(), Joined: r.number() == 1, Instances: r.number()}
	for range report.Needs {
		answer.Shares = append(answer.Shares, Share{Slots: r.number(), Others: r.number(), OthersWant: r.number()})
	}
	for r.more() {
		answer.Cooldowns = append(answer.Cooldowns, Cooldown{Name: r.text(), LeftMillis: next[int64](r)})
	}
	return answer, nil
}

// Leave gives up an instance's shares without waiting for its lease to lapse.
func (s *Store) Leave(ctx context.Context, instance string) error {
	_, err := s.run(ctx, leaveScript, instance)
	return err
}
