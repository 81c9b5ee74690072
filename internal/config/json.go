package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// The values below stay as text until they are checked. That keeps an explicit
// zero apart from an absent value, and lets a mistake name its target or class.
type (
	// Duration is a time such as "800ms". As elsewhere in Caddy, a JSON number counts nanoseconds.
	Duration string
	// Size is a number of bytes, such as "32MiB", "32MB" or 1048576.
	Size string
	// Share is a part of a whole, such as "80%" or 0.8.
	Share string
)

// UnmarshalJSON accepts a string or a number.
func (d *Duration) UnmarshalJSON(data []byte) error {
	// A smaller number was surely not meant as nanoseconds, so it stays without a unit.
	var nanoseconds time.Duration
	if json.Unmarshal(data, &nanoseconds) == nil && nanoseconds.Abs() >= time.Millisecond {
		*d = Duration(nanoseconds.String())
		return nil
	}
	return decodeText(data, (*string)(d))
}

// UnmarshalJSON accepts a string or a number.
func (s *Size) UnmarshalJSON(data []byte) error { return decodeText(data, (*string)(s)) }

// UnmarshalJSON accepts a string or a number.
func (s *Share) UnmarshalJSON(data []byte) error { return decodeText(data, (*string)(s)) }

func decodeText(data []byte, text *string) error {
	var number json.Number
	if json.Unmarshal(data, &number) == nil {
		*text = number.String()
		return nil
	}
	return json.Unmarshal(data, text)
}

type (
	// Targets holds targets by name.
	Targets map[string]Target
	// Classes holds classes by name.
	Classes map[string]Class
	// Tenants holds tenants by name.
	Tenants map[string]TenantOptions
)

// UnmarshalJSON refuses unknown fields, and names the target at fault.
func (t *Targets) UnmarshalJSON(data []byte) (err error) {
	*t, err = decodeNamed[Target](data, "target")
	return err
}

// UnmarshalJSON refuses unknown fields, and names the class at fault.
func (c *Classes) UnmarshalJSON(data []byte) (err error) {
	*c, err = decodeNamed[Class](data, "class")
	return err
}

// UnmarshalJSON refuses unknown fields, and names the tenant at fault.
func (t *Tenants) UnmarshalJSON(data []byte) (err error) {
	*t, err = decodeNamed[TenantOptions](data, "tenant")
	return err
}

func decodeNamed[T Target | Class | TenantOptions](data []byte, kind string) (map[string]T, error) {
	var raw map[string]json.RawMessage
	if json.Unmarshal(data, &raw) != nil {
		return nil, fmt.Errorf(`each %s goes under its name in an object; write {"NAME": {...}}`, kind)
	}
	named := make(map[string]T, len(raw))
	for _, name := range sortedKeys(raw) {
		var value T
		if err := caddy.StrictUnmarshalJSON(raw[name], &value); err != nil {
			return nil, fmt.Errorf("%s %s: %w", kind, name, err)
		}
		named[name] = value
	}
	return named, nil
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
