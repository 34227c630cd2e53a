package controller

import (
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"
)

// definitions returns the CRDs, as YAML.
func definitions() (all []byte, err error) {
	for _, resource := range []string{"kilnpools", "kilnnodes", "kilnpackagesets", "kilninventories"} {
		crd, err := definition(resource)
		if err != nil {
			return nil, fmt.Errorf("rendering the CRD of %s: %w", resource, err)
		}
		all = fmt.Appendf(all, "---\n%s", crd)
	}
	return all, nil
}

// definition returns a generated CRD with the rules of manifests/rules.yaml merged in.
func definition(resource string) ([]byte, error) {
	generated, errGenerated := manifests.ReadFile("manifests/nodekiln.dev_" + resource + ".yaml")
	written, errWritten := manifests.ReadFile("manifests/rules.yaml")
	var (
		rules map[string]json.RawMessage
		found struct {
			Spec struct {
				Versions []struct {
					Schema struct {
						OpenAPIV3Schema struct{ Properties json.RawMessage }
					}
				}
			}
		}
	)
	crd, errCRD := yaml.YAMLToJSON(generated)
	if err := errors.Join(errGenerated, errWritten, errCRD, yaml.Unmarshal(written, &rules), json.Unmarshal(crd, &found)); err != nil {
		return nil, err
	}
	if rules[resource] == nil {
		rules[resource] = json.RawMessage("{}")
	}
	merged, err := jsonpatch.MergePatch(found.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties, rules[resource])
	if err != nil {
		return nil, err
	}
	// Without the annotation, `helm uninstall` would delete the CRDs, and every pool with them.
	patch, err := jsonpatch.DecodePatch(fmt.Appendf(nil, `[
		{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": %s},
		{"op": "add", "path": "/metadata/annotations/helm.sh~1resource-policy", "value": "keep"}]`, merged))
	if err == nil {
		crd, err = patch.Apply(crd)
	}
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(crd)
}
