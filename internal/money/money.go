// Package money counts the operator's one currency, without floating point.
package money

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"regexp"
	"strconv"
	"strings"
)

// Amount counts billionths of the currency.
type Amount int64

const (
	places = 9
	// Unit is one of the currency.
	Unit Amount = 1e9
	// Most is the largest amount that can be written. Sums of several still fit.
	Most = 1e9 * Unit
)

var (
	decimal  = regexp.MustCompile(`^(\d+|\d*\.\d+)$`)
	exponent = regexp.MustCompile(`^\d+(\.\d+)?[eE][-+]?\d+$`)
)

// Parse reads a decimal number such as 12.50. Its errors say what to write instead.
func Parse(text string) (Amount, error) {
	switch {
	case strings.Contains(text, ","):
		return 0, errors.New("write it without a comma, as in 1500 or 2.50")
	case exponent.MatchString(text):
		return 0, errors.New("write it without an exponent; in JSON, put it in quotes")
	case !decimal.MatchString(text):
		return 0, errors.New("use a number with no sign or currency, such as 2.50")
	}
	whole, fraction, _ := strings.Cut(text, ".")
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > places {
		return 0, fmt.Errorf("use at most %d decimal places", places)
	}
	billionths, err := strconv.ParseInt(whole+fraction+strings.Repeat("0", places-len(fraction)), 10, 64)
	if err != nil || Amount(billionths) > Most {
		return 0, fmt.Errorf("use at most %d", Most/Unit)
	}
	return Amount(billionths), nil
}

// String is exact, and has at least two decimal places.
func (a Amount) String() string {
	if a < 0 {
		return "-" + (-a).String()
	}
	fraction := fmt.Sprintf("%0*d", places, int64(a%Unit))
	return fmt.Sprintf("%d.%s%s", int64(a/Unit), fraction[:2], strings.TrimRight(fraction[2:], "0"))
}

// Short rounds for a reader: to hundredths, or to three figures where that is finer.
func (a Amount) Short() string {
	if a < 0 {
		return "-" + (-a).Short()
	}
	step := Unit / 100
	for step > 1 && a < 100*step {
		step /= 10
	}
	return ((a + step/2) / step * step).String()
}

// Float is for Prometheus, which has no other kind of number.
func (a Amount) Float() float64 { return float64(a) / float64(Unit) }

// MarshalText makes an amount a string in JSON, which no reader rounds.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	size, negative := strings.CutPrefix(string(text), "-")
	*a, err = Parse(size)
	if negative {
		*a = -*a
	}
	return err
}

// Plus stops at Most, so that no count that a target reports can make a sum wrap around.
func (a Amount) Plus(b Amount) Amount { return min(a+b, Most) }

// Price is what a million tokens of each kind cost.
type Price struct{ Input, Output, CacheRead, CacheWrite Amount }

// Max takes the dearer of each kind.
func (p Price) Max(q Price) Price {
	return Price{max(p.Input, q.Input), max(p.Output, q.Output), max(p.CacheRead, q.CacheRead), max(p.CacheWrite, q.CacheWrite)}
}

// Tokens counts each kind apart: Input leaves out those of the cache.
type Tokens struct{ Input, Output, CacheRead, CacheWrite int }

// Of rounds up to a billionth, once.
func (p Price) Of(t Tokens) Amount {
	const million = 1e6
	var high, low uint64 = 0, million - 1
	add := func(price Amount, tokens int) {
		h, l := bits.Mul64(uint64(price), uint64(min(max(tokens, 0), math.MaxInt32)))
		var carry uint64
		low, carry = bits.Add64(low, l, 0)
		high += h + carry
	}
	add(p.Input, t.Input)
	add(p.Output, t.Output)
	add(p.CacheRead, t.CacheRead)
	add(p.CacheWrite, t.CacheWrite)
	if high >= million {
		return Most
	}
	cost, _ := bits.Div64(high, low, million)
	return Amount(min(cost, uint64(Most)))
}
