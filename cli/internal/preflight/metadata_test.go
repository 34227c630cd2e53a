package preflight

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestPodsThatNeedTheMetadataService(t *testing.T) {
	const ebs = "image: public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver:v1.50.0"
	for spec, want := range map[string]bool{
		"containers: [{image: sidecar}, {" + ebs + "}]":                      true,
		"containers: [{image: 'a.example:5000/azuredisk-csi@sha256:00'}]":    true,
		"{hostNetwork: true, containers: [{" + ebs + "}]}":                   false,
		"containers: [{" + ebs + ", env: [{name: AWS_ROLE_ARN, value: a}]}]": false,

		"containers: [{" + ebs + ", env: [{name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: a, key: b, optional: true}}}]}]": true,
		"containers: [{image: cluster-autoscaler, command: [a, --cloud-provider=aws]}]":                                               true,

		"containers: [{image: cluster-autoscaler, command: [a, --cloud-provider=clusterapi]}]": false,
		"containers: [{image: aws-ebs-csi-driver/sidecar}]":                                    false,
	} {
		var pod corev1.PodSpec
		if err := yaml.UnmarshalStrict([]byte(spec), &pod); err != nil || needsMetadata(&pod) != want {
			t.Errorf("%s: want %t: %v", spec, want, err)
		}
	}
}
