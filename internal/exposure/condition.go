package exposure

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// condition is a route's matchers. A request meets it by matching all of one set, or when there is no set.
type condition []caddyhttp.MatcherSet

func conditionOf(raw caddyhttp.RawMatcherSets, loaded []caddyhttp.MatcherSet) condition {
	sets := slices.Clone(loaded)
	for _, written := range raw {
		var set caddyhttp.MatcherSet
		for name, matcher := range written {
			set = append(set, decode("http.matchers."+name, matcher))
		}
		sets = append(sets, set)
	}
	return sets
}

// hosts returns nil unless every set names some.
func (c condition) hosts() []string {
	var hosts []string
	for _, set := range c {
		named := matcherIn[caddyhttp.MatchHost](set)
		if named == nil {
			return nil
		}
		hosts = append(hosts, named...)
	}
	return hosts
}

func matcherIn[Matcher ~[]string](set caddyhttp.MatcherSet) Matcher {
	for _, matcher := range set {
		if found, ok := matcher.(*Matcher); ok {
			return *found
		}
	}
	return nil
}

// followsFrom reports whether a request that has met the known conditions surely meets this one.
func (c condition) followsFrom(known []condition) bool {
	return len(c) == 0 || slices.ContainsFunc(c, func(set caddyhttp.MatcherSet) bool { return setFollowsFrom(set, known) })
}

func setFollowsFrom(set caddyhttp.MatcherSet, known []condition) bool {
	for _, matcher := range set {
		var follows bool
		switch matcher := matcher.(type) {
		case *caddyhttp.MatchPath:
			follows = implied(*matcher, known, coversPath)
		case *caddyhttp.MatchHost:
			follows = implied(*matcher, known, strings.EqualFold)
		case *caddyhttp.MatchMethod:
			follows = implied(*matcher, known, strings.EqualFold)
		case *caddyhttp.MatchNot:
			follows = exemptsOnlyPreflights(conditionOf(matcher.MatcherSetsRaw, matcher.MatcherSets))
		}
		if !follows {
			return false
		}
	}
	return true
}

// implied reports whether some known condition allows only values that the matcher covers.
func implied[Matcher ~[]string](matcher Matcher, known []condition, covers func(pattern, value string) bool) bool {
	uncovered := func(value string) bool {
		return !slices.ContainsFunc(matcher, func(pattern string) bool { return covers(pattern, value) })
	}
	letsOthersIn := func(set caddyhttp.MatcherSet) bool {
		allowed := matcherIn[Matcher](set)
		return allowed == nil || slices.ContainsFunc(allowed, uncovered)
	}
	return slices.ContainsFunc(known, func(c condition) bool { return len(c) > 0 && !slices.ContainsFunc(c, letsOthersIn) })
}

// coversPath reports whether one path pattern matches all that another does.
func coversPath(wide, narrow string) bool {
	wide, narrow = strings.ToLower(wide), strings.ToLower(narrow)
	if wide == narrow || wide == "*" || wide == "/*" {
		return true
	}
	prefix, open := strings.CutSuffix(wide, "*")
	// An escape or a doubled slash makes Caddy compare the path in another form.
	plain := !strings.Contains(narrow, "%") && !strings.Contains(narrow, "//")
	return open && plain && !strings.ContainsAny(prefix, `*?[\{`) && strings.HasPrefix(narrow, prefix)
}

// exemptsOnlyPreflights recognises `not method OPTIONS`. A browser sends its
// preflight with no login, and no handler here serves anything to that method.
func exemptsOnlyPreflights(exempt condition) bool {
	return implied(caddyhttp.MatchMethod{http.MethodOptions}, []condition{exempt}, strings.EqualFold)
}
