package api

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	kubelet "k8s.io/kubelet/pkg/apis"
)

// Taint is a Node's taint. A NodeConfig may write it as key=value:Effect.
//
// +kubebuilder:validation:Type=object
type Taint struct {
	// Key is the taint's key.
	// +kubebuilder:validation:MaxLength=317
	Key string `json:"key"`
	// Value may be empty.
	// +kubebuilder:validation:MaxLength=63
	Value string `json:"value,omitempty"`
	// Effect is `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect string `json:"effect"`
}

// UnmarshalJSON reads either form.
func (t *Taint) UnmarshalJSON(text []byte) error {
	if text[0] != '"' {
		type fields Taint
		return json.Unmarshal(text, (*fields)(t))
	}
	var short string
	if err := json.Unmarshal(text, &short); err != nil {
		return err
	}
	pair, effect, ok := strings.Cut(short, ":")
	if !ok {
		return errors.New("a taint needs an effect")
	}
	key, value, _ := strings.Cut(pair, "=")
	*t = Taint{Key: key, Value: value, Effect: effect}
	return nil
}

// KubeletMaySet reports whether NodeRestriction lets a kubelet give itself a label.
func KubeletMaySet(key string) bool {
	prefix, _, qualified := strings.Cut(key, "/")
	reserved := qualified && (strings.HasSuffix("."+prefix, ".kubernetes.io") || strings.HasSuffix("."+prefix, ".k8s.io"))
	return !reserved || kubelet.IsKubeletLabel(key)
}

const (
	// These bound a KilnNode, and match the CRDs.
	maxLabels = 128
	maxTaints = 64

	keyForm   = "[DOMAIN/]NAME, with up to 63 letters, digits and inner `-_.` in NAME"
	valueForm = "up to 63 letters, digits and inner `-_.`"
)

var effects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

func (c *checker) labels(field string, labels map[string]string) {
	if len(labels) > maxLabels {
		c.add(field, "holds over 128 labels", "use fewer")
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		at := field + "." + key
		c.require(at, key, validation.IsQualifiedName(key) == nil, keyForm)
		c.require(at, labels[key], validation.IsValidLabelValue(labels[key]) == nil, valueForm)
		if key == PoolLabel {
			c.add(at, "is set by the controller", "remove it")
		}
	}
}

// taints lets the startup taint pass only if mayStart. On EKS, Karpenter lists it for a node that names no pool.
func (c *checker) taints(field string, taints []Taint, mayStart bool) {
	if len(taints) > maxTaints {
		c.add(field, "holds over 64 taints", "use fewer")
	}
	for n, t := range taints {
		at := index(field, n)
		c.require(at+".key", t.Key, validation.IsQualifiedName(t.Key) == nil, keyForm)
		c.require(at+".value", t.Value, validation.IsValidLabelValue(t.Value) == nil, valueForm)
		oneOf(c, at+".effect", t.Effect, effects...)
		if IsStartingTaint(t.Key) && !mayStart {
			c.add(at+".key", "is set and lifted by nodekiln", "remove it")
		}
	}
	unique(c, field, taints, func(t Taint) string { return strings.Trim(t.Key+":"+t.Effect, ":") })
}
