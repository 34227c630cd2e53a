package controller

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
)

func TestManifestsHoldWhatWasAskedFor(t *testing.T) {
	text, err := Manifests(ManifestOptions{Namespace: "123", Image: "registry.example/controller:1", APIServer: "https://[fd00::1]"})
	fakecluster.Must(t, err)
	var (
		kinds []string
		set   appsv1.DaemonSet
	)
	for document := range bytes.SplitSeq(bytes.TrimPrefix(text, []byte("---\n")), []byte("\n---\n")) {
		var object metav1.PartialObjectMetadata
		fakecluster.Must(t, yaml.Unmarshal(document, &object))
		kinds = append(kinds, object.Kind)
		if object.Kind == "DaemonSet" {
			fakecluster.Must(t, yaml.UnmarshalStrict(document, &set))
		}
	}
	policy := slices.Index(kinds, "ValidatingAdmissionPolicyBinding")
	if kinds[0] != "CustomResourceDefinition" || policy < 0 || policy > slices.Index(kinds, "ClusterRoleBinding") {
		t.Errorf("a right is granted before the policy that narrows it: %v", kinds)
	}
	container := set.Spec.Template.Spec.Containers[0]
	if set.Namespace != "123" || container.Image != "registry.example/controller:1" ||
		!slices.Contains(container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "fd00::1"}) ||
		!slices.Contains(container.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "443"}) {
		t.Errorf("in %q runs %+v", set.Namespace, container)
	}
}

func TestManifestsRefuseTextThatWouldBeYAML(t *testing.T) {
	for flag, options := range map[string]ManifestOptions{
		"--namespace":  {Namespace: "a\nkind: Secret", Image: "a"},
		"--image":      {Namespace: "a", Image: "a\nprivileged: true"},
		"--api-server": {Namespace: "a", Image: "a", APIServer: "http://a.example"},
	} {
		if _, err := Manifests(options); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestFlagsWinOverValuesAndThoseOverTheDefaults(t *testing.T) {
	values := []byte("image: a.example/b:1\nnodeSelector: {a: b}\nresources: {limits: {memory: 1Gi}}\nmonitoring: {podMonitor: true}")
	text, err := Manifests(ManifestOptions{Namespace: "a", Values: values, NodeSelector: map[string]string{"c": "d"}})
	fakecluster.Must(t, err)
	for _, want := range []string{`image: "a.example/b:1"`, `nodeSelector: {"c":"d"}`, `"memory":"1Gi"`, `"cpu":"20m"`,
		"kind: PodMonitor"} {
		if !bytes.Contains(text, []byte(want)) {
			t.Errorf("want %s", want)
		}
	}
	if bytes.Contains(text, []byte("nodeAffinity")) || bytes.Contains(text, []byte("nodekiln-leave")) {
		t.Error("it is still bound to the control plane, or has Helm's hook")
	}
}

func TestTheChartHasTheSameBytesEachTime(t *testing.T) {
	var first, second bytes.Buffer
	fakecluster.Must(t, WriteChart(&first))
	fakecluster.Must(t, WriteChart(&second))
	if first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Errorf("got %d and %d bytes that differ", first.Len(), second.Len())
	}
}
