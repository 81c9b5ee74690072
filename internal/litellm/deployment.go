package litellm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
)

// deployment is one entry of model_list.
type deployment struct {
	at       place
	endpoint endpoint
	model    model
	// order is infinite where none is given, which comes last.
	order float64
	// shares holds weight, rpm and tpm, each of which may set its share of the traffic. One that is not given is 0.
	shares [3]float64
}

// model is what a target's model option says, but for the client's name.
type model struct {
	// upstream is empty for a wildcard that keeps the client's name.
	upstream                string
	api                     string // empty for the target's
	capacity, contextWindow int
}

// params is a deployment's litellm_params, and the credential that they name.
type params struct {
	*importer
	own, credential *mapping
}

func (p params) take(name string) value {
	if p.credential == nil {
		return p.own.take(name)
	}
	return p.own.take(name).or(p.credential.take(name))
}

// get gives the first of the named settings that is set, with placeholders for its variables.
func (p params) get(names ...string) (text string) {
	for _, name := range names {
		text = cmp.Or(text, p.expanded(p.take(name)))
	}
	return text
}

// deployment reads an entry of model_list. One that cannot be carried over is listed, and nil.
func (im *importer) deployment(entry value) (name string, d *deployment) {
	top := im.mapping(entry)
	name = im.text(top.take("model_name"))
	p, info := params{importer: im, own: im.mapping(top.take("litellm_params"))}, im.mapping(top.take("model_info"))
	if name == "" || !p.own.peek("model").isSet() {
		im.failf(entry, "needs a model_name, and a model in its litellm_params; check its indentation")
		return "", nil
	}
	d, err := p.read(name, top, info)
	if err != nil {
		im.omit(entry.at, "the model "+name, err.Error())
		for _, m := range []*mapping{top, p.own, info} {
			m.takeAll()
		}
		return name, nil
	}
	d.at = entry.at
	return name, d
}

func (p params) read(name string, top, info *mapping) (*deployment, error) {
	if credential := p.text(p.take("litellm_credential_name")); credential != "" {
		if p.credential = p.credentials[credential]; p.credential == nil {
			return nil, errors.New("its litellm_credential_name is not in credential_list")
		}
	}
	written := p.text(p.take("model"))
	if err := cmp.Or(checkName(name), checkName(written)); err != nil {
		return nil, err
	}
	prefix, upstream := splitModel(written, p.text(p.take("custom_llm_provider")), p.own.peek("api_base").isSet())
	d := &deployment{order: math.Inf(1)}
	var err error
	if d.model.api, err = apiOf(p.text(info.take("mode")), prefix, upstream); err != nil {
		return nil, err
	}
	if d.endpoint, upstream, err = p.reach(prefix, upstream); err != nil {
		return nil, err
	}
	if d.model.upstream, err = upstreamName(name, upstream); err != nil {
		return nil, err
	}
	if err := p.check(d.endpoint); err != nil {
		return nil, err
	}
	for _, m := range []*mapping{info, p.own} {
		if order, known := p.takeNumber(m, "order"); known {
			d.order = order
		}
	}
	d.shares[0], _ = p.takeNumber(p.own, "weight")
	d.shares[1], _ = p.number(p.own.peek("rpm").or(top.peek("rpm")))
	d.shares[2], _ = p.number(p.own.peek("tpm").or(top.peek("tpm")))
	d.model.capacity, d.model.contextWindow = p.count(p.own, "max_parallel_requests"), p.count(info, "max_input_tokens")
	return d, nil
}

func (r *reader) count(m *mapping, name string) int {
	n, _ := r.takeNumber(m, name)
	return int(min(n, mostCount))
}

func checkName(name string) error {
	if variableIn(name) != "" {
		return errors.New("a model's name cannot come from the environment. Write it out")
	}
	if _, ok := quote(name); !ok || name != strings.Trim(name, ",") {
		return errors.New("its name holds a character that a Caddyfile cannot carry there")
	}
	return nil
}

// upstreamName gives the target's name for a model, or none where a wildcard keeps the client's.
func upstreamName(name, upstream string) (string, error) {
	switch {
	case upstream == "":
		return "", errors.New("its model names only a provider")
	case strings.Contains(strings.TrimSuffix(name, "*"), "*"):
		return "", errors.New("a * may stand only at the end of a name")
	case !strings.Contains(upstream, "*"):
		return upstream, nil
	case upstream == name:
		return "", nil
	}
	return "", errors.New("a wildcard cannot remove or change a part of the name. List the models that you use")
}

var (
	embeddingName = regexp.MustCompile(`(?i)embed|(^|/)(bge|e5|gte)-`)
	otherKindName = regexp.MustCompile(`(?i)dall-e|gpt-image|imagen|whisper|transcribe|\btts\b|rerank|moderation|realtime|\bsora\b`)
)

// apiOf gives the one API of a model that is not for chat. Without a mode, it goes by the name.
func apiOf(mode, prefix, upstream string) (string, error) {
	const served = "Only chat, completions, responses, messages and embeddings are carried over"
	switch {
	case mode == "embedding", mode == "" && embeddingName.MatchString(upstream):
		return "embeddings", nil
	case prefix == "text-completion-openai":
		return "completions", nil
	case mode == "responses":
		return mode, nil
	case mode == "" && otherKindName.MatchString(upstream):
		return "", errors.New("by its name, it is not a text model. " + served)
	case mode == "", mode == "chat", mode == "completion":
		return "", nil
	}
	return "", fmt.Errorf("its mode is %s. %s", mode, served)
}
