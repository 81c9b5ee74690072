package litellm

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// group is the deployments that share a model_name.
type group struct {
	name string
	// aliasOf is the group whose deployments and fallbacks it has, or empty.
	aliasOf     string
	deployments []*deployment
}

type groups []*group

func (all groups) named(name string) *group {
	if i := slices.IndexFunc(all, func(g *group) bool { return g.name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

func (g *group) covers(name string) bool {
	prefix, isWildcard := strings.CutSuffix(g.name, "*")
	return isWildcard && name != g.name && strings.HasPrefix(name, prefix)
}

// serving finds the deployments that a name would reach in LiteLLM.
func (all groups) serving(name string) []*deployment {
	if g := all.named(name); g != nil {
		return g.deployments
	}
	var widest *group
	for _, g := range all {
		if g.covers(name) && (widest == nil || len(g.name) > len(widest.name)) {
			widest = g
		}
	}
	if widest == nil || checkName(name) != nil || strings.Contains(name, "*") {
		return nil
	}
	var named []*deployment
	for _, d := range widest.deployments {
		exact := *d
		exact.model.upstream = cmp.Or(d.model.upstream, name)
		named = append(named, &exact)
	}
	return named
}

// groups keeps the order of the file. A group may have no deployment that could be carried over.
func (im *importer) groups(entries []value, aliases *mapping) (all groups) {
	for _, entry := range entries {
		name, d := im.deployment(entry)
		if all.named(name) == nil {
			all = append(all, &group{name: name})
		}
		if g := all.named(name); d != nil {
			g.deployments = append(g.deployments, d)
		}
	}
	for _, alias := range aliases.takeAll() {
		to := alias
		if alias.is(yaml.MappingNode) {
			to = im.mapping(alias).take("model")
		}
		g := &group{name: alias.name, aliasOf: im.text(to), deployments: all.serving(im.text(to))}
		if len(g.deployments) == 0 || checkName(g.name) != nil || strings.Contains(g.name+g.aliasOf, "*") {
			im.omit(alias.at, "the alias "+alias.name, "it does not give a plain name to a model that was carried over")
			continue
		}
		all = append(slices.DeleteFunc(all, func(other *group) bool { return other.name == g.name }), g)
	}
	return all
}

// fallbacks lists each group's fallbacks. Those under * are for groups with none of their own.
type fallbacks map[string][]value

func (im *importer) fallbacks(router, module *mapping) fallbacks {
	lists := fallbacks{}
	for _, entry := range router.take("fallbacks").or(module.take("fallbacks")).items() {
		if !entry.is(yaml.MappingNode) {
			lists["*"] = append(lists["*"], entry)
			continue
		}
		for _, list := range im.mapping(entry).takeAll() {
			if _, given := lists[list.name]; !given {
				lists[list.name] = list.items()
			}
		}
	}
	lists["*"] = append(lists["*"], router.take("default_fallbacks").or(module.take("default_fallbacks")).items()...)
	return lists
}

// seat is a deployment's place in the route of one name.
type seat struct {
	*deployment
	tier, weight int
	// lastResort marks a fallback to another model, which a backup for mere slowness must not use.
	lastResort bool
}

// route is everything that may answer one of the clients' names.
type route struct {
	name  string
	seats []seat
}

func (im *importer) routes(all groups, lists fallbacks, strategy string) (routes []route) {
	for _, g := range all {
		if len(g.deployments) == 0 {
			continue
		}
		// Here a wildcard matches named models too, and so would send their prompts where LiteLLM never did.
		if i := slices.IndexFunc(all, func(other *group) bool { return g.covers(other.name) }); i >= 0 {
			im.omit(g.deployments[0].at, "the model "+g.name, fmt.Sprintf("here a wildcard would also get the requests for %s. List the models that you use", all[i].name))
			continue
		}
		r := routeBuilder{importer: im, groups: all, lists: lists, shuffles: strategy == "" || strategy == "simple-shuffle", route: route{name: g.name}}
		r.seat(g.deployments)
		r.own = len(r.seats)
		r.followed = map[string]bool{g.name: true, g.aliasOf: true}
		if _, given := lists[g.name]; !given && g.aliasOf != "" {
			r.follow(g.aliasOf)
		} else {
			r.follow(g.name)
		}
		routes = append(routes, r.route)
	}
	im.omitUnusedFallbacks(routes, lists)
	return routes
}

func (im *importer) omitUnusedFallbacks(routes []route, lists fallbacks) {
	var unused []string
	for name, list := range lists {
		if name != "*" && len(list) > 0 && !slices.ContainsFunc(routes, func(r route) bool { return r.name == name }) {
			unused = append(unused, name)
		}
	}
	slices.Sort(unused)
	for _, name := range unused {
		im.omit(lists[name][0].at, "the fallbacks of "+name, "no model of that name was carried over")
	}
}

type routeBuilder struct {
	*importer
	groups   groups
	lists    fallbacks
	shuffles bool
	route
	// own counts the seats of the name's own deployments, which come first.
	own      int
	followed map[string]bool
}

// follow seats a group's fallbacks as LiteLLM tries them: each, and then its own, before the next.
func (r *routeBuilder) follow(name string) {
	list, given := r.lists[name]
	if !given {
		list = r.lists["*"]
	}
	for _, entry := range list {
		if entry.is(yaml.MappingNode) {
			r.omit(entry.at, "a fallback with settings of its own", "give only the model's name")
			continue
		}
		next := r.text(entry)
		if r.followed[next] {
			continue
		}
		r.followed[next] = true
		deployments := slices.DeleteFunc(slices.Clone(r.groups.serving(next)), func(d *deployment) bool { return d.model.upstream == "" })
		if len(deployments) == 0 {
			r.omit(entry.at, "the fallback to "+next, "no model of that name was carried over")
		}
		embeds := func(d *deployment) bool { return d.model.api == "embeddings" }
		r.seat(slices.DeleteFunc(deployments, func(d *deployment) bool { return embeds(d) != embeds(r.seats[0].deployment) }))
		r.follow(next)
	}
}

// seat gives a group's deployments the next tiers: one for each order.
func (r *routeBuilder) seat(deployments []*deployment) {
	rest := slices.Clone(deployments)
	slices.SortStableFunc(rest, func(a, b *deployment) int { return cmp.Compare(a.order, b.order) })
	for len(rest) > 0 {
		peers := slices.DeleteFunc(slices.Clone(rest), func(d *deployment) bool { return d.order != rest[0].order })
		tier := 0
		if len(r.seats) > 0 {
			tier = r.seats[len(r.seats)-1].tier + 1
		}
		for i, weight := range weights(peers, r.shuffles) {
			if d := peers[i]; weight > 0 {
				rest = slices.DeleteFunc(rest, func(other *deployment) bool { return other == d })
				r.add(seat{deployment: d, tier: tier, weight: weight})
			}
		}
	}
}

func (r *routeBuilder) add(s seat) {
	same := slices.IndexFunc(r.seats, func(other seat) bool { return other.endpoint == s.endpoint && other.model.upstream == s.model.upstream })
	if same >= 0 {
		if r.seats[same].tier == s.tier {
			r.seats[same].weight += s.weight
		}
		return
	}
	s.lastResort = r.own > 0 && !slices.ContainsFunc(r.seats[:r.own], func(own seat) bool {
		return strings.EqualFold(path.Base(own.model.upstream), path.Base(s.model.upstream))
	})
	r.seats = append(r.seats, s)
}

// weights gives whole numbers in the ratio of the peers' weight, rpm or tpm. When LiteLLM
// shuffles, a peer that lacks the others' measure gets no traffic while they work: its weight is 0.
func weights(peers []*deployment, shuffles bool) []int {
	whole := slices.Repeat([]int{1}, len(peers))
	for measure := range len(peers[0].shares) {
		byMeasure := func(a, b *deployment) int { return cmp.Compare(a.shares[measure], b.shares[measure]) }
		least, most := slices.MinFunc(peers, byMeasure).shares[measure], slices.MaxFunc(peers, byMeasure).shares[measure]
		if most == 0 || least == 0 && !shuffles {
			continue
		}
		scale, divisor := min(1000, mostCount/float64(len(peers))/most), 0
		for i, d := range peers {
			whole[i] = int(math.Round(d.shares[measure] * scale))
			if d.shares[measure] > 0 {
				whole[i] = max(whole[i], 1)
			}
			divisor = gcd(divisor, whole[i])
		}
		for i := range whole {
			whole[i] /= divisor
		}
		break
	}
	return whole
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// mostAttempts lets one request reach the last target of the longest route.
func mostAttempts(routes []route) (most int) {
	for _, r := range routes {
		most = max(most, len(r.seats))
	}
	return most
}
