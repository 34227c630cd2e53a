package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// values are the chart's. Its values.yaml explains them.
type values struct {
	Image            string                        `json:"image"`
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets"`
	NodeSelector     map[string]string             `json:"nodeSelector"`
	APIServer        struct {
		Host string `json:"host"`
		Port uint16 `json:"port"`
	} `json:"apiServer"`
	Resources     corev1.ResourceRequirements `json:"resources"`
	CloudIdentity struct {
		ServiceAccountAnnotations map[string]string `json:"serviceAccountAnnotations"`
		PodLabels                 map[string]string `json:"podLabels"`
		Secret                    string            `json:"secret"`
	} `json:"cloudIdentity"`
	Monitoring struct {
		PodMonitor bool              `json:"podMonitor"`
		Labels     map[string]string `json:"labels"`
	} `json:"monitoring"`
}

// readValues merges a user's file over the defaults, as Helm does.
func readValues(file []byte) (v values, err error) {
	defaults, err := chart.ReadFile("chart/values.yaml")
	if err == nil {
		defaults, err = yaml.YAMLToJSON(defaults)
	}
	if err != nil {
		return v, fmt.Errorf("reading the chart's values: %w", err)
	}
	merged, err := yaml.YAMLToJSONStrict(file)
	if err == nil && string(merged) == "null" {
		merged = defaults
	} else if err == nil {
		merged, err = jsonpatch.MergePatch(defaults, merged)
	}
	if err == nil {
		err = yaml.UnmarshalStrict(merged, &v)
	}
	if err != nil {
		return v, exit.Refuse("--values: %w; write those that docs/controller.md lists", err)
	}
	return v, nil
}

// values returns the file's, with the other flags laid over them.
func (o ManifestOptions) values() (values, error) {
	v, err := readValues(o.Values)
	if err != nil {
		return v, err
	}
	v.Image = cmp.Or(o.Image, v.Image)
	if _, err := reference.ParseDockerRef(v.Image); err != nil && v.Image != "" {
		return v, exit.Refuse("--image %q: %w; write REGISTRY/NAME:TAG", v.Image, err)
	}
	if o.APIServer != "" {
		server, err := url.Parse(o.APIServer)
		if err != nil || server.Scheme != "https" || server.Hostname() == "" || len(server.Path) > 1 {
			return v, exit.Refuse("--api-server %q is not valid; write https://HOST:PORT", o.APIServer)
		}
		port, err := strconv.ParseUint(cmp.Or(server.Port(), "443"), 10, 16)
		if err != nil {
			return v, exit.Refuse("--api-server %q has no valid port; write one of up to 65535", o.APIServer)
		}
		v.APIServer.Host, v.APIServer.Port = server.Hostname(), uint16(port)
	}
	if len(o.NodeSelector) > 0 {
		v.NodeSelector = o.NodeSelector
	}
	for _, key := range slices.Sorted(maps.Keys(v.NodeSelector)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(v.NodeSelector[key])...); faults != nil {
			return v, exit.Refuse("--node-selector %q: %s; write KEY=VALUE", key, strings.Join(faults, ", "))
		}
	}
	return v, nil
}

// forTemplates returns the values by their names in the file, which is how Helm's templates know them.
func (v values) forTemplates() (tree map[string]any, err error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &tree)
	return tree, err
}
