package wire

import (
	"slices"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// isEmpty reports whether a value is null, "", [] or {}.
func isEmpty(value gjson.Result) bool {
	if value.Type != gjson.JSON {
		return value.Type == gjson.Null || value.Raw == `""`
	}
	empty := true
	value.ForEach(func(_, _ gjson.Result) bool {
		empty = false
		return false
	})
	return empty
}

// hasAny reports whether any of the paths leads to a value that is not empty.
func hasAny(object gjson.Result, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return !isEmpty(object.Get(path)) })
}

func eventType(data string) string { return gjson.Get(data, "type").Str }

// withRaw sets a value in a JSON object, or deletes it when raw is empty.
func withRaw(object, path, raw string) string {
	// sjson fails only on a malformed path, and ours are constants.
	if raw == "" {
		object, _ = sjson.Delete(object, path)
	} else {
		object, _ = sjson.SetRaw(object, path, raw)
	}
	return object
}
