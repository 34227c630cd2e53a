package nodeadm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strict "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/settings"
)

const apiVersion = "node.eks.aws/v1alpha1"

type document struct {
	metav1.TypeMeta `json:",inline"`

	// Metadata means nothing to nodeadm either.
	Metadata json.RawMessage `json:"metadata"`
	Spec     config          `json:"spec"`
}

type config struct {
	Cluster struct {
		Name          string `json:"name"`
		Server        string `json:"apiServerEndpoint"`
		CA            string `json:"certificateAuthority"`
		CIDR          string `json:"cidr"`
		EnableOutpost *bool  `json:"enableOutpost"`
		// ID counts only on an Outpost.
		ID string `json:"id"`
	} `json:"cluster"`
	Kubelet struct {
		Config            api.KubeletSettings `json:"config"`
		Flags             []string            `json:"flags"`
		MaxPodsExpression string              `json:"maxPodsExpression"`
	} `json:"kubelet"`
	Containerd struct {
		Config          string                     `json:"config"`
		BaseRuntimeSpec map[string]json.RawMessage `json:"baseRuntimeSpec"`
	} `json:"containerd"`
	Instance struct {
		LocalStorage localStorage                 `json:"localStorage"`
		Environment  map[string]map[string]string `json:"environment"`
		Network      struct {
			Nameservers []string `json:"nameservers"`
			Domains     []string `json:"domains"`
		} `json:"network"`
	} `json:"instance"`
	FeatureGates map[string]bool `json:"featureGates"`
}

type localStorage struct {
	Strategy       string   `json:"strategy"`
	MountPath      string   `json:"mountPath"`
	DisabledMounts []string `json:"disabledMounts"`
}

// Input is what several documents add up to.
type Input struct {
	// Own holds the documents that are NodeConfigs of nodekiln's. Karpenter gives any YAML the type of nodeadm's.
	Own [][]byte

	merged config
	count  int
}

// Add lays documents over those that it has.
func (in *Input) Add(documents [][]byte) error {
	for _, text := range documents {
		converted, err := yaml.YAMLToJSONStrict(text)
		if err != nil {
			return fmt.Errorf("nodeadm's NodeConfig is not YAML: %w; mend it", err)
		}
		var head metav1.TypeMeta
		_ = json.Unmarshal(converted, &head) // it then has neither
		switch {
		case string(converted) == "null":
		case head.APIVersion == api.Version:
			in.Own = append(in.Own, text)
		case head.APIVersion != apiVersion || head.Kind != "NodeConfig":
			return fmt.Errorf("a document for nodeadm is of kind %q in %q; write NodeConfig and %s", head.Kind, head.APIVersion, apiVersion)
		default:
			var next document
			unknown, err := strict.UnmarshalStrict(converted, &next)
			if err := cmp.Or(err, errors.Join(unknown...)); err != nil {
				return fmt.Errorf("nodeadm's NodeConfig: %w; correct or remove that", err)
			}
			if err := in.merged.overlay(next.Spec); err != nil {
				return err
			}
			in.count++
		}
	}
	return nil
}

// IsEmpty is true if no document was nodeadm's.
func (in *Input) IsEmpty() bool { return in.count == 0 }

// overlay merges as nodeadm does: an empty value changes nothing, mappings are merged, flags add up, and other lists are replaced.
func (c *config) overlay(next config) (err error) {
	cluster, kubelet, storage, network := &c.Cluster, &c.Kubelet, &c.Instance.LocalStorage, &c.Instance.Network
	replace(&cluster.Name, next.Cluster.Name)
	replace(&cluster.Server, next.Cluster.Server)
	replace(&cluster.CA, next.Cluster.CA)
	replace(&cluster.CIDR, next.Cluster.CIDR)
	replace(&cluster.EnableOutpost, next.Cluster.EnableOutpost)

	kubelet.Config = settings.OverlayKubelet(kubelet.Config, next.Kubelet.Config)
	kubelet.Flags = append(kubelet.Flags, next.Kubelet.Flags...)
	replace(&kubelet.MaxPodsExpression, next.Kubelet.MaxPodsExpression)

	replace(&storage.Strategy, next.Instance.LocalStorage.Strategy)
	replace(&storage.MountPath, next.Instance.LocalStorage.MountPath)
	replaceList(&storage.DisabledMounts, next.Instance.LocalStorage.DisabledMounts)
	replaceList(&network.Nameservers, next.Instance.Network.Nameservers)
	replaceList(&network.Domains, next.Instance.Network.Domains)
	c.Instance.Environment = merged(c.Instance.Environment, next.Instance.Environment)
	c.FeatureGates = merged(c.FeatureGates, next.FeatureGates)

	c.Containerd.BaseRuntimeSpec = merged(c.Containerd.BaseRuntimeSpec, next.Containerd.BaseRuntimeSpec)
	if c.Containerd.Config, err = runtimeconfig.Overlay(c.Containerd.Config, next.Containerd.Config); err != nil {
		return fmt.Errorf("nodeadm's NodeConfig: spec.containerd.config %w", err)
	}
	return nil
}

func replace[T comparable](value *T, next T) { *value = cmp.Or(next, *value) }

func replaceList(list *[]string, next []string) {
	if len(next) > 0 {
		*list = next
	}
}

func merged[V any](under, over map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}
