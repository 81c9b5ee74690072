// Package page serves the status page.
//
// The page is one document with its styles and scripts inline, and it reads its
// data from its own URL. So it works wherever it is mounted, and whatever
// guards that one path guards all of it.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// DataQuery is what the page adds to its URL to ask for its data.
const DataQuery = "format=json"

//go:embed assets demo
var files embed.FS

var (
	readOnly    = sync.OnceValue(func() document { return assemble("assets") })
	withButtons = sync.OnceValue(func() document { return assemble("assets", "demo") })
)

// Handler serves the page at every path, and calls report for its data. It changes nothing.
func Handler(report func() status.Detailed) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "The status page is read-only; use GET.", http.StatusMethodNotAllowed)
		case r.URL.Query().Get("format") == "json":
			serveData(w, r, report())
		default:
			readOnly().serve(w, r)
		}
	})
}

// ServeDemo writes the page with the demo's buttons, which call /demo/regions.
// The caller routes requests with DataQuery to a Handler.
func ServeDemo(w http.ResponseWriter, r *http.Request) { withButtons().serve(w, r) }

// lockedDown allows nothing. Trusted Types make the browser refuse to parse a string as HTML.
const lockedDown = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

func serveData(w http.ResponseWriter, r *http.Request, report status.Detailed) {
	body, err := json.Marshal(report)
	if err != nil {
		http.Error(w, "The status cannot be written as JSON: "+err.Error(), http.StatusInternalServerError)
		return
	}
	document{"application/json", lockedDown, body}.serve(w, r)
}

// document is a response, with the Content-Security-Policy that it needs.
type document struct {
	contentType, policy string
	body                []byte
}

func (d document) serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Type", d.contentType)
	header.Set("Content-Length", strconv.Itoa(len(d.body)))
	header.Set("Content-Security-Policy", d.policy)
	header.Set("Cache-Control", "no-store")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	if r.Method != http.MethodHead {
		_, _ = w.Write(d.body) // only a reader who has left can fail it
	}
}

// assemble puts the directories' styles and scripts into the page. The scripts
// become one module, so each sees the others' names.
func assemble(directories ...string) document {
	var style, script string
	for _, directory := range directories {
		style += join(directory + "/*.css")
		script += join(directory + "/*.js")
	}
	script += "start();\n"
	html := strings.NewReplacer(
		"<!-- styles -->", "<style>"+style+"</style>",
		"<!-- scripts -->", `<script type="module">`+script+"</script>",
	).Replace(join("assets/page.html"))
	policy := lockedDown + "; connect-src 'self'; img-src data:; style-src " + hashSource(style) + "; script-src " + hashSource(script)
	return document{"text/html; charset=utf-8", policy, []byte(html)}
}

// join reads embedded files in order of name, which cannot fail. It drops the
// carriage returns of a Windows checkout, as a browser does before it hashes.
func join(pattern string) string {
	var text strings.Builder
	names, _ := fs.Glob(files, pattern)
	for _, name := range names {
		content, _ := files.ReadFile(name)
		text.Write(content)
	}
	return strings.ReplaceAll(text.String(), "\r", "")
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
