package controller

import (
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"
)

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
	merged, err := jsonpatch.MergePatch(found.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties, rules[resource])
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.DecodePatch(fmt.Appendf(nil,
		`[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": %s}]`, merged))
	if err == nil {
		crd, err = patch.Apply(crd)
	}
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(crd)
}
