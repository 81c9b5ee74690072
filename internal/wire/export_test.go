package wire

import (
	"maps"
	"slices"
)

// FieldKeys lists the top-level keys that may be given only once.
func FieldKeys() []string { return slices.Collect(maps.Keys(fieldKeys)) }
