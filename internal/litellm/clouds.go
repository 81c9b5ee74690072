package litellm

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
)

// setting is an option of a credentials block.
type setting struct{ option, value string }

// addCredentials adds a cloud's credentials, with those of the settings that have a value.
func (e *endpoint) addCredentials(cloud string, settings ...setting) {
	var block lines
	for _, s := range settings {
		block.addIf(s.option, s.value)
	}
	e.addBlock(block, "credentials", cloud)
}

var regionName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// addRegion skips a region that comes from the environment, which the option cannot read.
func (e *endpoint) addRegion(region string) {
	if regionName.MatchString(region) {
		e.label += "-" + region
		e.add("region", region)
	}
}

// azurePath matches what follows the resource in the URLs that Azure's portal shows.
var azurePath = regexp.MustCompile(`/(openai|anthropic|models)([/?].*)?$`)

func (p params) azure(prefix, base, upstream string) (e endpoint, _ string) {
	variables := strings.ToUpper(prefix)
	resource := azurePath.ReplaceAllString(cmp.Or(base, env(variables+"_API_BASE")), "")
	name, _, _ := strings.Cut(hostOf(resource), ".")
	e = endpoint{label: cmp.Or(name, "azure"), url: resource + "/openai/v1"}
	// Such prefixes only tell LiteLLM what kind of model a deployment is.
	upstream = upstream[strings.LastIndexByte(upstream, '/')+1:]
	if prefix == "azure" {
		e.add("provider", "azure")
	} else {
		e.add("provider", "foundry")
		if strings.HasPrefix(upstream, "claude") {
			e.url = resource + "/anthropic"
		}
	}
	switch key, token := p.get("api_key"), p.get("azure_ad_token"); {
	case key != "":
		e.add("api_key", key)
	case token != "":
		e.add("auth", "bearer")
		e.add("api_key", token)
	case p.get("client_id") != "":
		e.addCredentials("azure", setting{"tenant", p.get("tenant_id")}, setting{"client", p.get("client_id")},
			setting{"secret", p.get("client_secret")}, setting{"scope", p.get("azure_scope")})
	default:
		e.add("api_key", env(variables+"_API_KEY"))
	}
	return e, upstream
}

func (p params) bedrock(base, upstream string) (e endpoint, _ string, err error) {
	upstream = strings.TrimPrefix(strings.TrimPrefix(upstream, "converse/"), "invoke/")
	region := cmp.Or(p.get("aws_region_name"), env("AWS_REGION_NAME"))
	e = endpoint{label: "bedrock", url: cmp.Or(trimRoute(p.get("aws_bedrock_runtime_endpoint")), base, "https://bedrock-runtime."+region+".amazonaws.com")}
	switch {
	case strings.Contains(upstream, "anthropic."):
		// InvokeModel takes every id and ARN that LiteLLM does. The native route has only the later models.
		e.add("provider", "bedrock_invoke")
	case strings.Contains(upstream, "openai."):
		e.url += "/openai/v1"
		e.add("provider", "bedrock")
	default:
		return e, "", errors.New("on Bedrock, only Anthropic's and OpenAI's models can be reached")
	}
	if strings.HasPrefix(upstream, "global.") {
		region = "global" // so that it shares no target with models that stay in their region
	}
	e.addRegion(region)
	if key := p.get("api_key"); key != "" {
		e.add("api_key", key)
	} else {
		for setting, variable := range map[string]string{"aws_access_key_id": "AWS_ACCESS_KEY_ID", "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY"} {
			if variableIn(p.text(p.own.peek(setting))) == variable {
				p.take(setting) // the chain reads it
			}
		}
		e.addCredentials("aws", setting{"profile", p.get("aws_profile_name")}, setting{"role", p.get("aws_role_name")}, setting{"external_id", p.get("aws_external_id")})
	}
	return e, cmp.Or(p.get("model_id"), upstream), nil
}

func (p params) vertex(base, upstream string) (e endpoint, _ string, err error) {
	switch {
	case embeddingName.MatchString(upstream):
		return e, "", errors.New("embeddings cannot be reached on Vertex")
	case strings.HasPrefix(upstream, "gemini"):
		upstream = "google/" + upstream
	case !strings.HasPrefix(upstream, "claude") && !strings.Contains(upstream, "/"):
		return e, "", errors.New("on Vertex, only Claude, Gemini and models named PUBLISHER/NAME can be reached")
	}
	project := cmp.Or(p.get("vertex_project", "vertex_ai_project"), env("VERTEXAI_PROJECT"))
	location := cmp.Or(p.get("vertex_location", "vertex_ai_location"), env("VERTEXAI_LOCATION"))
	host := location + "-aiplatform.googleapis.com"
	switch location {
	case "global":
		host = "aiplatform.googleapis.com"
	case "us", "eu":
		host = "aiplatform." + location + ".rep.googleapis.com"
	}
	origin, _, _ := strings.Cut(cmp.Or(base, "https://"+host), "/v1")
	e = endpoint{label: "vertex", url: origin + "/v1/projects/" + project + "/locations/" + location}
	e.add("provider", "vertex")
	e.addRegion(location)
	// The setting holds a file's path or the JSON itself. Which of them a variable holds cannot be told.
	var file string
	if written := p.text(p.own.peek("vertex_credentials")); variableIn(written) == "" && !strings.HasPrefix(written, "{") {
		file = p.get("vertex_credentials")
	}
	e.addCredentials("google", setting{"file", file})
	return e, upstream, nil
}
