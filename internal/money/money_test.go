package money

import (
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAmountsAreReadAndWrittenExactly(t *testing.T) {
	for text, want := range map[string][2]string{
		"0": {"0.00", "0.00"}, ".5": {"0.50", "0.50"}, "0.01875": {"0.01875", "0.0188"}, "1234.5678": {"1234.5678", "1234.57"},
		"0.000000001": {"0.000000001", "0.000000001"}, "3.0000000000000": {"3.00", "3.00"}, "1000000000": {"1000000000.00", "1000000000.00"},
	} {
		if a, err := Parse(text); err != nil || a.String() != want[0] || a.Short() != want[1] {
			t.Errorf("%s reads as %s or %s (%v), want %s", text, a, a.Short(), err, want)
		}
	}
	for text, advice := range map[string]string{
		"1,500": "comma", "$5": "currency", "-1": "sign", "": "number", "1e-7": "exponent", "NaN": "number",
		"0.0000000001": "decimal places", "1000000001": "at most", "99999999999999999999": "at most",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q gives %v, want advice on %q", text, err, advice)
		}
	}
	var back Amount
	if err := back.UnmarshalText([]byte((-Unit / 8).String())); err != nil || back != -Unit/8 {
		t.Errorf("a saving came back as %s (%v)", back, err)
	}
}

func TestCostsAgreeWithBigNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	amount := func() Amount { return Amount(random.Int64N(int64(Most)) >> random.IntN(60)) }
	count := func() int { return random.IntN(math.MaxInt32) >> random.IntN(31) }
	for range 5000 {
		p, n := Price{amount(), amount(), amount(), amount()}, Tokens{count(), count(), count(), count()}
		want := big.NewInt(999_999)
		for i, price := range []Amount{p.Input, p.Output, p.CacheRead, p.CacheWrite} {
			tokens := []int{n.Input, n.Output, n.CacheRead, n.CacheWrite}[i]
			want.Add(want, new(big.Int).Mul(big.NewInt(int64(price)), big.NewInt(int64(tokens))))
		}
		if want.Div(want, big.NewInt(1e6)).Cmp(big.NewInt(int64(Most))) > 0 {
			want.SetInt64(int64(Most))
		}
		if got := p.Of(n); int64(got) != want.Int64() {
			t.Fatalf("%v of %v is %d, want %d", p, n, got, want)
		}
	}
}
