package controller

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"net/url"
	"strconv"
	"text/template"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

//go:embed manifests
var manifests embed.FS

// ManifestOptions are the flags of `nodekiln manifests`.
type ManifestOptions struct {
	Namespace, Image string
	// APIServer, if set, is used in place of the kubernetes Service.
	APIServer string
}

// Manifests returns all that a cluster needs, as YAML in the order to apply it.
func Manifests(o ManifestOptions) ([]byte, error) {
	values := struct{ Namespace, Image, Host, Port string }{Namespace: o.Namespace, Image: o.Image}
	if validation.IsDNS1123Label(o.Namespace) != nil {
		return nil, exit.Refuse("--namespace %q is not valid; write lower-case letters, digits and inner dashes", o.Namespace)
	}
	if _, err := reference.ParseDockerRef(o.Image); err != nil {
		return nil, exit.Refuse("--image %q: %w; write REGISTRY/NAME:TAG", o.Image, err)
	}
	if o.APIServer != "" {
		server, err := url.Parse(o.APIServer)
		if err != nil || server.Scheme != "https" || server.Hostname() == "" || len(server.Path) > 1 {
			return nil, exit.Refuse("--api-server %q is not valid; write https://HOST:PORT", o.APIServer)
		}
		values.Host, values.Port = server.Hostname(), cmp.Or(server.Port(), "443")
	}
	files, err := template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(manifests, "manifests/policies.yaml",
		"manifests/rbac.yaml", "manifests/daemonset.yaml")
	if err != nil {
		return nil, fmt.Errorf("reading the manifests: %w", err)
	}
	var out bytes.Buffer
	for _, resource := range []string{"kilnpools", "kilnnodes"} {
		crd, err := definition(resource)
		if err != nil {
			return nil, fmt.Errorf("rendering the CRD of %s: %w", resource, err)
		}
		out.WriteString("---\n")
		out.Write(crd)
	}
	// A policy takes a moment to apply, so it comes before the RBAC that it narrows.
	for _, name := range []string{"policies.yaml", "rbac.yaml", "daemonset.yaml"} {
		if err := files.ExecuteTemplate(&out, name, values); err != nil {
			return nil, fmt.Errorf("rendering %s: %w", name, err)
		}
	}
	return out.Bytes(), nil
}
