package operator

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// DefaultPath is the path of a request to explain that names none.
const DefaultPath = "/v1/chat/completions"

var explainParameters = []string{"path", "host", "tenant", "class"}

func (c call) explain() error {
	request, err := clientRequest(c.r)
	if err != nil {
		return err
	}
	explanation, err := c.backend.Explain(request)
	if err != nil {
		return err
	}
	return c.reply(explanation)
}

// clientRequest gives the request that a call stands for. The call's body and
// headers are the client's, so a curl command needs only another URL. Its Host
// is empty unless the query names one.
func clientRequest(r *http.Request) (*http.Request, error) {
	given := r.URL.Query()
	for name := range given {
		// A mistyped one would explain some other request.
		if !slices.Contains(explainParameters, name) {
			return nil, Errorf(http.StatusBadRequest, "%q is not a parameter of explain; use %s", name, strings.Join(explainParameters, ", "))
		}
	}
	path, err := url.ParseRequestURI(cmp.Or(given.Get("path"), DefaultPath))
	if err != nil || path.Scheme != "" {
		return nil, Errorf(http.StatusBadRequest, "path is not a path such as %s; start it with a slash, and give the host apart", DefaultPath)
	}
	query := path.Query()
	for _, name := range []string{"tenant", "class"} {
		query.Del(name)
		if given.Get(name) != "" {
			query.Set(name, given.Get(name))
		}
	}
	path.RawQuery = query.Encode()

	request := r.Clone(r.Context())
	request.URL, request.RequestURI, request.Host = path, path.RequestURI(), given.Get("host")
	// These speak to the admin endpoint.
	request.Header.Del("Origin")
	request.Header.Del("Connection")
	return request, nil
}
