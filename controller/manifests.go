package controller

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"text/template"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/version"
)

var (
	// manifests holds the parts of the CRDs.
	//
	//go:embed manifests
	manifests embed.FS
	// chart is the one source of all else, for Helm and for Manifests.
	//
	//go:embed all:chart
	chart embed.FS
)

// ManifestOptions are the flags of `nodekiln manifests`.
type ManifestOptions struct {
	Namespace string
	// Values is a file of the chart's values. Each field below wins over it, unless that is empty.
	Values []byte
	Image  string
	// APIServer is used in place of the kubernetes Service.
	APIServer    string
	NodeSelector map[string]string
}

// helmObjects is as much as the templates use of what Helm gives them.
type helmObjects struct {
	Release struct{ Namespace, Service string }
	Chart   struct{ Annotations map[string]string }
	Values  map[string]any
}

var helmFunctions = template.FuncMap{
	"quote": strconv.Quote,
	"toJson": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	},
}

// Manifests returns all that a cluster needs, as YAML in the order to apply it.
func Manifests(o ManifestOptions) ([]byte, error) {
	if validation.IsDNS1123Label(o.Namespace) != nil {
		return nil, exit.Refuse("--namespace %q is not valid; write lower-case letters, digits and inner dashes", o.Namespace)
	}
	v, err := o.values()
	if err != nil {
		return nil, err
	}
	var objects helmObjects
	objects.Release.Namespace, objects.Chart.Annotations = o.Namespace, map[string]string{"image": version.ControllerImage}
	objects.Values, err = v.forTemplates()
	files, errFiles := template.New("").Funcs(helmFunctions).ParseFS(chart, "chart/templates/*")
	crds, errCRDs := definitions()
	if err := errors.Join(err, errFiles, errCRDs); err != nil {
		return nil, fmt.Errorf("reading the manifests: %w", err)
	}
	out := bytes.NewBuffer(crds)
	// A policy takes a moment to apply, so it comes before the RBAC that it narrows.
	for _, name := range []string{"policies.yaml", "rbac.yaml", "daemonset.yaml", "monitoring.yaml"} {
		var text bytes.Buffer
		if err := files.ExecuteTemplate(&text, name, objects); err != nil {
			return nil, fmt.Errorf("rendering %s: %w", name, err)
		}
		if trimmed := bytes.TrimSpace(text.Bytes()); len(trimmed) > 0 {
			fmt.Fprintf(out, "%s\n", trimmed)
		}
	}
	return out.Bytes(), nil
}
