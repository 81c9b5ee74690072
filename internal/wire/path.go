package wire

import "strings"

const (
	azurePrefix      = "/openai"
	deploymentPrefix = azurePrefix + "/deployments/"
)

// CanonicalPath returns the path under [Prefix] that a client means. SDKs differ in
// whether the base URL holds the version, so it may be missing or doubled. Azure's put
// /openai first, and may name the model as a deployment.
func CanonicalPath(path string) (canonical, deployment string) {
	if rest, found := strings.CutPrefix(path, deploymentPrefix); found {
		if deployment, route := splitDeployment(strings.TrimSuffix(rest, "/")); deployment != "" {
			return Prefix + route, deployment
		}
	}
	if isUnder(path, azurePrefix) {
		path = path[len(azurePrefix):]
	}
	switch {
	case isUnder(path, Prefix+Prefix):
		return path[len(Prefix):], ""
	case isUnder(path, Prefix):
		return path, ""
	}
	return Prefix + path, ""
}

// splitDeployment allows a slash in the name, as open models have, where the route's own path shows the name's end.
func splitDeployment(rest string) (deployment, route string) {
	// Chat comes before Completions, whose path ends its own.
	for _, api := range routes {
		if name, found := strings.CutSuffix(rest, api.Path); found {
			return name, api.Path
		}
	}
	name, _, _ := strings.Cut(rest, "/")
	return name, rest[len(name):]
}

func isUnder(path, parent string) bool {
	return len(path) > len(parent) && path[len(parent)] == '/' && path[:len(parent)] == parent
}
