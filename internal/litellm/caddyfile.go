package litellm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// defaultAttempts is a class's max_attempts where none is written.
const defaultAttempts = 3

// placement is what a target's models have in common.
type placement struct {
	endpoint
	tier, weight int
	lastResort   bool
}

type target struct {
	placement
	name       string
	models     []namedModel
	translates bool
}

type namedModel struct {
	name string
	model
}

// targetsOf puts the seats into as few targets as can hold them. Tier and weight belong to a
// target, so an endpoint that is first for one name and a fallback for another gets two.
func targetsOf(routes []route) (targets []*target) {
	for _, r := range routes {
		for _, s := range r.seats {
			at := placement{s.endpoint, s.tier, s.weight, s.lastResort}
			i := slices.IndexFunc(targets, func(t *target) bool { return t.placement == at && t.models[len(t.models)-1].name != r.name })
			if i < 0 {
				i, targets = len(targets), append(targets, &target{placement: at})
			}
			targets[i].models = append(targets[i].models, namedModel{r.name, s.model})
		}
	}
	slices.SortStableFunc(targets, func(a, b *target) int { return a.tier - b.tier })
	taken := map[string]bool{}
	for _, t := range targets {
		base := cmp.Or(strings.Trim(unfitForName.ReplaceAllString(t.label, "-"), "-."), "target")
		if t.tier > 0 {
			base += "-fallback"
		}
		t.name = base
		for n := 2; taken[t.name]; n++ {
			t.name = base + "-" + strconv.Itoa(n)
		}
		taken[t.name] = true
		// LiteLLM takes any API for any model. The proxy refuses the option where it would do nothing.
		t.translates = true
		t.translates = t.check() == nil
	}
	return targets
}

var unfitForName = regexp.MustCompile(`[^\w.-]+`)

func (t *target) writeTo(app *lines) {
	block := t.lines
	if t.translates {
		block.add("translate")
	}
	if t.tier > 0 {
		block.add("tier", strconv.Itoa(t.tier))
	}
	if t.weight > 1 {
		block.add("weight", strconv.Itoa(t.weight))
	}
	if t.lastResort {
		block.add("use_on", "failure")
	}
	for _, m := range t.models {
		m.writeTo(&block)
	}
	app.addBlock(block, "target", t.name, t.url)
}

func (m namedModel) writeTo(target *lines) {
	var block lines
	block.addIf("apis", m.api)
	if m.capacity > 0 {
		block.add("capacity", strconv.Itoa(m.capacity))
	}
	if m.contextWindow > 0 {
		block.add("context_window", strconv.Itoa(m.contextWindow))
	}
	if m.upstream == "" || m.upstream == m.name {
		target.addBlock(block, "model", m.name)
	} else {
		target.addBlock(block, "model", m.name, m.upstream)
	}
}

// check has the proxy judge an endpoint, so that one bad URL or header costs one deployment and not the whole Caddyfile.
func (im *importer) check(e endpoint) error {
	if err, known := im.checked[e]; known {
		return err
	}
	err := (&target{placement: placement{endpoint: e}, name: "t", models: []namedModel{{name: "m"}}}).check()
	im.checked[e] = err
	return err
}

func (t *target) check() error {
	var app lines
	t.writeTo(&app)
	_, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte("{\nllm_failover {\n"+app+"}\n}\n"), nil)
	if err == nil {
		return nil
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the outer errors name a line that nobody will see
	}
	return errors.New(strings.TrimPrefix(err.Error(), "target "+t.name+": "))
}

func render(targets []*target, attempts int, masterKey string, omitted []omission) string {
	var app, class, tenant lines
	for _, t := range targets {
		t.writeTo(&app)
	}
	if attempts > defaultAttempts {
		class.add("max_attempts", strconv.Itoa(attempts))
		app.addBlock(class, "class", "default")
	}
	opening := "# To serve other machines, add a tenant with a key, and remove the next line."
	if masterKey != "" {
		tenant.add("key", masterKey)
		app.addBlock(tenant, "tenant", "master")
		opening = "# To serve other machines, remove the next line."
	}
	body := fmt.Sprintf("{\nllm_failover {\n%s}\n}\n\n:4000 {\n%s\nbind 127.0.0.1\nllm_proxy\n}\n", app, opening)

	head := comment("", "Imported from a LiteLLM config. Each target gets small probes, which are billed.")
	if variables := variablesOf(body); len(variables) > 0 {
		head += "#\n" + comment("", "Set these in Caddy's environment: "+strings.Join(variables, ", ")+".")
		if strings.Contains(body, "}/") {
			head += comment("", "A variable that begins a URL must not end in a slash, or hold the path that follows it here.")
		}
	}
	if len(omitted) > 0 {
		head += "#\n# Not carried over:\n"
	}
	for _, o := range omitted {
		head += comment("- ", o.String())
	}
	return head + string(caddyfile.Format([]byte(body)))
}

func variablesOf(text string) (names []string) {
	for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// comment wraps text into comment lines. The config's own names cannot end the comment, act
// on a terminal, or form a {$NAME}, which Caddy replaces even there.
func comment(bullet, text string) string {
	const width = 100
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == '{' || r == '}' {
			return '?'
		}
		return r
	}, text)
	var out strings.Builder
	line := "# " + bullet
	for i, word := range strings.Fields(text) {
		if i > 0 && len(line)+len(word) > width {
			out.WriteString(strings.TrimRight(line, " ") + "\n")
			line = "# " + strings.Repeat(" ", len(bullet))
		}
		line += word + " "
	}
	return out.String() + strings.TrimRight(line, " ") + "\n"
}
