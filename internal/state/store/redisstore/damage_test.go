package redisstore

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/storetest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

var flips = flag.Int("flips", 1, "how many bits to try in each key, field, member, score and value")

// spot is something that the server holds. damage gives the commands that flip one of its bits.
type spot struct {
	name   string
	bits   int
	damage func(bit int) [][]any
}

func textSpot(name, text string, replace func(flipped string) [][]any) spot {
	return spot{name, 8 * len(text), func(bit int) [][]any {
		flipped := []byte(text)
		flipped[bit/8] ^= 1 << (bit % 8)
		return replace(string(flipped))
	}}
}

func spotsOf(t *testing.T, client *redis.Client, key string) []spot {
	ctx := t.Context()
	_, name, _ := strings.Cut(key, ":")
	var spots []spot
	if name != "due" && name != "job-keys" { // which are whole indexes, whose loss nothing shows
		spots = append(spots, textSpot(name, key, func(to string) [][]any { return [][]any{{"RENAME", key, to}} }))
	}
	switch client.Type(ctx, key).Val() {
	case "string":
		spots = append(spots, textSpot(name+" value", client.Get(ctx, key).Val(), func(to string) [][]any { return [][]any{{"SET", key, to}} }))
	case "hash":
		values := client.HGetAll(ctx, key).Val()
		for _, field := range slices.Sorted(maps.Keys(values)) {
			spots = append(spots,
				textSpot(name+" field "+field, field, func(to string) [][]any { return [][]any{{"HDEL", key, field}, {"HSET", key, to, values[field]}} }),
				textSpot(name+" value of "+field, values[field], func(to string) [][]any { return [][]any{{"HSET", key, field, to}} }))
		}
	case "zset":
		for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
			spots = append(spots,
				textSpot(name+" member", z.Member.(string), func(to string) [][]any { return [][]any{{"ZREM", key, z.Member}, {"ZADD", key, z.Score, to}} }),
				spot{name + " score", 64, func(bit int) [][]any {
					return [][]any{{"ZADD", key, fmt.Sprint(math.Float64frombits(math.Float64bits(z.Score) ^ 1<<bit)), z.Member}}
				}})
		}
	case "stream":
		// An entry cannot be changed, so this stands in for a flip in it.
		for _, entry := range client.XRange(ctx, key, "-", "+").Val() {
			spots = append(spots, textSpot(name+" entry", entry.Values["id"].(string), func(to string) [][]any {
				return [][]any{{"XDEL", key, entry.ID}, {"XADD", key, "*", "id", to}}
			}))
		}
	}
	return spots
}

// eachFlip damages what the server holds in one way after another, each time from the same start.
func eachFlip(t *testing.T, server *testenv.Redis, check func(*testing.T)) {
	ctx, client := t.Context(), inspect(t, server)
	dumps := make(map[string]string)
	var spots []spot
	for _, key := range slices.Sorted(slices.Values(client.Keys(ctx, "*").Val())) {
		dumps[key], spots = client.Dump(ctx, key).Val(), append(spots, spotsOf(t, client, key)...)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, spot := range spots {
		for _, bit := range random.Perm(spot.bits)[:min(*flips, spot.bits)] {
			t.Run(fmt.Sprint(spot.name, " bit ", bit), func(t *testing.T) {
				_, err := client.Pipelined(ctx, func(p redis.Pipeliner) error {
					p.FlushAll(ctx)
					for key, dump := range dumps {
						p.Restore(ctx, key, 0, dump)
					}
					for _, command := range spot.damage(bit) {
						p.Do(ctx, command...)
					}
					return nil
				})
				must(t, err)
				check(t)
			})
		}
	}
}

func TestAFlippedBitCostsAtMostOneJob(t *testing.T) {
	server := testenv.StartRedis(t)
	s := open(t, server)
	sample, lost := storetest.Fill(t, s), 0
	eachFlip(t, server, func(t *testing.T) { lost += sample.CheckConfined(t, s) })
	if lost == 0 {
		t.Error("no flip hit a job")
	}
}

func TestAFleetGetsOverADamagedSeat(t *testing.T) {
	server := testenv.StartRedis(t)
	s, client := open(t, server), inspect(t, server)
	report := Report{Instance: "one", Needs: []Need{{Name: "gpu", Capacity: 10, Wanted: 10}}}
	exchange := func() {
		t.Helper()
		report.Sequence++
		answer, err := s.Exchange(t.Context(), report)
		if err != nil || answer.Shares[0] != (Share{Slots: 10}) {
			t.Fatalf("got %+v, %v", answer, err)
		}
	}
	exchange()
	for _, field := range []string{"of:one", "sum:gpu"} {
		for at := range client.HGet(t.Context(), s.prefix+"fleet:seats", field).Val() {
			value := []byte(client.HGet(t.Context(), s.prefix+"fleet:seats", field).Val())
			value[at%len(value)] ^= 1 << (at % 8)
			must(t, client.HSet(t.Context(), s.prefix+"fleet:seats", field, value).Err())
			exchange()
		}
	}
}
