// Capi prints the user data that Cluster API's kubeadm provider gives a machine. test/setup.sh builds it in a module of its own.
//
//	capi join|ignition|init|plane VERSION < CONFIG
//
// CONFIG is the spec of a KubeadmConfig, in YAML.
package main

import (
	"io"
	"log"
	"os"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/cloudinit"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/ignition"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/types"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/types/upstream"
	"sigs.k8s.io/yaml"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	form, version := os.Args[1], semver.MustParse(os.Args[2])
	var spec bootstrapv1.KubeadmConfigSpec
	if err := yaml.UnmarshalStrict(must(io.ReadAll(os.Stdin)), &spec); err != nil {
		log.Fatal(err)
	}
	base := cloudinit.BaseUserData{
		AdditionalFiles: spec.Files, Users: spec.Users, PreKubeadmCommands: spec.PreKubeadmCommands,
		PostKubeadmCommands: spec.PostKubeadmCommands, KubernetesVersion: version,
	}
	if form == "join" || form == "ignition" {
		// The provider's controller adds this for a worker.
		spec.JoinConfiguration.NodeRegistration.Taints = &[]corev1.Taint{clusterv1.NodeUninitializedTaint}
	}
	join := must(types.MarshalJoinConfigurationForVersion(&spec.JoinConfiguration, version))
	node := &cloudinit.NodeInput{BaseUserData: base, JoinConfiguration: join}
	var text []byte
	switch form {
	case "join":
		text = must(cloudinit.NewNode(node))
	case "ignition":
		config, _, err := ignition.NewNode(&ignition.NodeInput{NodeInput: node, Ignition: &spec.Ignition})
		text = must(config, err)
	case "plane":
		text = must(cloudinit.NewJoinControlPlane(&cloudinit.ControlPlaneJoinInput{BaseUserData: base, JoinConfiguration: join}))
	case "init":
		data := &upstream.AdditionalData{KubernetesVersion: new("v" + version.String())}
		text = must(cloudinit.NewInitControlPlane(&cloudinit.ControlPlaneInput{
			BaseUserData:         base,
			ClusterConfiguration: must(types.MarshalClusterConfigurationForVersion(&spec.ClusterConfiguration, version, data)),
			InitConfiguration:    must(types.MarshalInitConfigurationForVersion(&spec.InitConfiguration, version)),
		}))
	default:
		log.Fatal("unknown form ", form)
	}
	must(os.Stdout.Write(text))
}
