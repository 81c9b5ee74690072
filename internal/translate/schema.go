package translate

import "slices"

// findInSchema returns the first fault of a schema or of one inside it, or "".
func findInSchema(schema value, faultOf func(value) string) string {
	if !schema.isObject() {
		return ""
	}
	fault := faultOf(schema)
	for member := range schema.children() {
		if fault != "" {
			break
		}
		switch string(member.key()) {
		case "items":
			fault = findInSchema(member, faultOf)
		case "properties", "$defs", "definitions", "anyOf", "allOf":
			for inner := range member.children() {
				if fault == "" {
					fault = findInSchema(inner, faultOf)
				}
			}
		}
	}
	return fault
}

func isOpenObject(schema value) bool {
	return (schema.peek("type").is("object") || schema.peek("properties").present()) && !schema.peek("additionalProperties").isFalse()
}

const openObject = `an object without "additionalProperties": false`

// unenforcedByMessages are the keywords that Anthropic refuses in a schema that it must enforce.
var unenforcedByMessages = []string{
	"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
	"maxItems", "uniqueItems", "contains", "oneOf", "not",
}

func faultForMessages(schema value) string {
	for member := range schema.children() {
		if at := slices.Index(unenforcedByMessages, string(member.key())); at >= 0 {
			return `"` + unenforcedByMessages[at] + `"`
		}
	}
	if schema.peek("minItems").count() > 1 {
		return `"minItems" above 1`
	}
	if isOpenObject(schema) {
		return openObject
	}
	return ""
}

func faultForOpenAI(schema value) string {
	unrequired := 0
	for range schema.peek("properties").children() {
		unrequired++
	}
	for range schema.peek("required").children() {
		unrequired--
	}
	switch {
	case unrequired > 0:
		return "a property that is not required"
	case schema.peek("allOf").present():
		return `"allOf"`
	case isOpenObject(schema):
		return openObject
	}
	return ""
}

// enforce refuses a field that promises the schema, if the target cannot keep that promise.
func (w *writer) enforce(field, schema value, faultOf func(value) string) {
	if fault := findInSchema(schema, faultOf); fault != "" {
		w.refuse(field, "cannot be enforced there, as its schema has "+fault)
	}
}

// objectSchema writes a tool's schema whole. One that gives no type gets the only one possible.
func (w *writer) objectSchema(key string, schema value) {
	switch {
	case schema.isEmpty():
		w.key(key)
		w.literal(`{"type":"object","properties":{}}`)
	case schema.peek("type").present():
		w.value(key, schema)
	default:
		w.key(key)
		w.literal(`{"type":"object",`)
		w.write(schema.raw()[1:])
	}
}
