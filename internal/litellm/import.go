// Package litellm turns the config of a LiteLLM proxy into a Caddyfile. What it
// cannot carry over, it lists in comments: by name and line, never by value.
package litellm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the largest file that is read.
const MaxSize = 1 << 20

// Result is an imported config.
type Result struct {
	Caddyfile string
	// Models counts the names that clients can ask for, and Omissions the comments on what was not carried over.
	Models, Targets, Omissions int
}

// importer holds one import as it goes from the YAML to the targets.
type importer struct {
	reader
	omitted []omission
	// credentials holds the values of each entry of credential_list, by its name.
	credentials map[string]*mapping
	// checked holds the proxy's own judgement of each endpoint.
	checked map[endpoint]error
}

// Import reads a config. The files that it includes are looked for in dir. The plugin must be registered with Caddy.
func Import(config io.Reader, dir string) (Result, error) {
	im := &importer{credentials: map[string]*mapping{}, checked: map[endpoint]error{}}
	root, err := im.load(config, dir)
	if err != nil {
		return Result{}, err
	}
	for _, entry := range root.lists("credential_list") {
		credential := im.mapping(entry)
		credential.take("credential_info")
		im.credentials[im.text(credential.take("credential_name"))] = im.mapping(credential.take("credential_values"))
	}
	router, module := im.mapping(root.section("router_settings")), im.mapping(root.section("litellm_settings"))
	masterKey := im.expanded(im.mapping(root.section("general_settings")).take("master_key"))

	entries := root.lists("model_list")
	groups := im.groups(entries, im.mapping(router.take("model_group_alias")))
	routes := im.routes(groups, im.fallbacks(router, module), im.text(router.peek("routing_strategy")))
	switch {
	case im.err != nil:
		return Result{}, im.err
	case len(entries) == 0:
		return Result{}, errors.New("it has no model_list with a model in it; models that were added in LiteLLM's UI are in its database, and must be written into the file first")
	case len(routes) == 0:
		return Result{}, fmt.Errorf("none of its models can be carried over: %s", im.omitted[0])
	}
	im.omitUntaken()
	targets := targetsOf(routes)
	return Result{
		Caddyfile: render(targets, mostAttempts(routes), masterKey, im.omitted),
		Models:    len(routes), Targets: len(targets), Omissions: len(im.omitted),
	}, nil
}

// files holds the top level of a config, and then that of each file that it includes.
type files []*mapping

// lists joins the files' lists of one name.
func (f files) lists(name string) (items []value) {
	for _, file := range f {
		items = append(items, file.take(name).items()...)
	}
	return items
}

// section is the last file's, which replaces the others.
func (f files) section(name string) (last value) {
	for _, file := range f {
		last = file.take(name).or(last)
	}
	return last
}

func (im *importer) load(config io.Reader, dir string) (files, error) {
	top, err := parse(config, "")
	if err != nil {
		return nil, err
	}
	all := files{im.mapping(top)}
	for _, entry := range all[0].take("include").items() {
		included, err := parseIncluded(im.text(entry), dir)
		if err != nil {
			return nil, fmt.Errorf("%s includes %s: %w", entry.at, im.text(entry), err)
		}
		all = append(all, im.mapping(included))
	}
	return all, nil
}

func parseIncluded(name, dir string) (value, error) {
	path := name
	if !filepath.IsAbs(name) {
		path = filepath.Join(dir, name)
	}
	file, err := os.Open(path)
	if err != nil {
		return value{}, err
	}
	defer file.Close()
	return parse(file, name)
}

func parse(r io.Reader, file string) (value, error) {
	text, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return value{}, err
	}
	if len(text) > MaxSize {
		return value{}, errors.New("it is larger than 1 MiB, the most that is read")
	}
	var top value
	for decoder := yaml.NewDecoder(strings.NewReader(string(text))); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return top, nil
		} else if err != nil {
			return value{}, fmt.Errorf("it is not valid YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), likelyCause(string(text)))
		}
		next := value{document.Content[0], "the file", place{file, document.Content[0].Line}}
		if top.isSet() && next.isSet() {
			return value{}, fmt.Errorf("a second YAML document begins at %s; give the LiteLLM config alone", next.at)
		}
		top = top.or(next)
	}
}

// likelyCause names a slip of pasting or editing, which the parser's own message does not.
func likelyCause(text string) string {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, so use spaces", i+1)
		case strings.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space, so use an ordinary one", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("; line %d is a Markdown fence, so remove it", i+1)
		}
	}
	return ""
}
