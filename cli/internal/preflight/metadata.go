package preflight

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/internal/checks"
)

// The programs that take their node's cloud identity from the metadata service, unless they have one of their own.
// Each is known by the last part of its image's name.
var (
	awsPrograms = []string{
		"aws-ebs-csi-driver", "aws-efs-csi-driver", "aws-fsx-csi-driver", "aws-mountpoint-s3-csi-driver",
		"aws-load-balancer-controller", "aws-for-fluent-bit", "cloudwatch-agent", "cni-metrics-helper",
	}
	azurePrograms = []string{"azuredisk-csi", "azurefile-csi", "blob-csi", "azure-cloud-controller-manager"}
	// anyCloudPrograms need it only if they are told to use one of those two clouds.
	anyCloudPrograms = []string{"cluster-autoscaler", "external-dns"}
)

// ownIdentity holds the variables that show a pod to have credentials of its own.
var ownIdentity = []string{
	"AWS_ROLE_ARN", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE",
	"AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_SECRET", "ARM_CLIENT_SECRET",
}

// metadata names the pods that would fail on a node which keeps them from the metadata service.
func (c *Cluster) metadata(ctx context.Context) checks.Check {
	needy := map[string]bool{}
	for next := ""; ; {
		var pods corev1.PodList
		if err := c.Kube.List(ctx, &pods, client.Limit(500), client.Continue(next)); err != nil {
			return unknown("listing pods", err)
		}
		for _, pod := range pods.Items {
			if needsMetadata(&pod.Spec) {
				// The pods of one workload count once.
				needy[pod.Namespace+"/"+workloadOf(&pod)] = true
			}
		}
		next = pods.Continue
		if next == "" {
			break
		}
	}
	if len(needy) == 0 {
		return finding(checks.OK, "no pod is known to need the cloud's metadata service, which new nodes keep from pods")
	}
	return finding(checks.Warning, "new nodes keep pods from the cloud's metadata service, which these are known to need: "+
		strings.Join(slices.Sorted(maps.Keys(needy)), ", ")+
		"; give each a cloud identity of its own or the host's network, or set `metadataAccess: Pods` in the NodeConfig of their nodes")
}

func workloadOf(pod *corev1.Pod) string {
	if pod.GenerateName == "" {
		return pod.Name
	}
	return pod.GenerateName + "*"
}

func needsMetadata(pod *corev1.PodSpec) bool {
	return !pod.HostNetwork && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		return usesCloud(c) && !slices.ContainsFunc(c.Env, givesIdentity)
	})
}

func usesCloud(c corev1.Container) bool {
	repository, _, _ := strings.Cut(c.Image, "@")
	program, _, _ := strings.Cut(path.Base(repository), ":")
	onOurCloud := slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(word string) bool {
		return strings.HasSuffix(word, "provider=aws") || strings.HasSuffix(word, "provider=azure")
	})
	return slices.Contains(awsPrograms, program) || slices.Contains(azurePrograms, program) ||
		slices.Contains(anyCloudPrograms, program) && onOurCloud
}

// givesIdentity passes over an optional Secret. The EBS driver's chart names one, which most clusters lack.
func givesIdentity(v corev1.EnvVar) bool {
	if from := v.ValueFrom; from != nil && from.SecretKeyRef != nil && from.SecretKeyRef.Optional != nil && *from.SecretKeyRef.Optional {
		return false
	}
	return slices.Contains(ownIdentity, v.Name)
}
