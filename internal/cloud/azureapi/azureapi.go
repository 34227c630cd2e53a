// Package azureapi connects to Azure, for the publisher and the controller.
package azureapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/version"
)

// Connection is one credential in one of Azure's clouds.
type Connection struct {
	Credential azcore.TokenCredential
	Options    azcore.ClientOptions
	// Signer is the domain under which that cloud signs attested documents.
	Signer string
}

// Connect takes the SDK's usual credential chain. It contacts nothing.
func Connect() (Connection, error) {
	var c Connection
	switch name := cmp.Or(os.Getenv("AZURE_ENVIRONMENT"), "AzurePublicCloud"); strings.ToLower(name) {
	case "azurepubliccloud", "azurecloud":
		c.Options.Cloud, c.Signer = cloud.AzurePublic, "metadata.azure.com"
	case "azureusgovernmentcloud", "azureusgovernment":
		c.Options.Cloud, c.Signer = cloud.AzureGovernment, "metadata.azure.us"
	case "azurechinacloud":
		c.Options.Cloud, c.Signer = cloud.AzureChina, "metadata.azure.cn"
	default:
		return c, exit.Refuse("AZURE_ENVIRONMENT is %q; use AzurePublicCloud, AzureUSGovernmentCloud or AzureChinaCloud", name)
	}
	endpoint := os.Getenv("NODEKILN_ARM_ENDPOINT")
	if endpoint != "" {
		c.Options.Cloud = At(endpoint)
	}
	options := &azidentity.DefaultAzureCredentialOptions{ClientOptions: c.Options, DisableInstanceDiscovery: endpoint != ""}
	// The SDK reads this variable only while no cloud is chosen.
	options.Cloud.ActiveDirectoryAuthorityHost = cmp.Or(os.Getenv("AZURE_AUTHORITY_HOST"), options.Cloud.ActiveDirectoryAuthorityHost)
	var err error
	if c.Credential, err = azidentity.NewDefaultAzureCredential(options); err != nil {
		return c, fmt.Errorf("finding Azure credentials: %w; run `az login`, or set the AZURE_ variables", err)
	}
	return c, nil
}

// At describes a cloud by the URL of its Resource Manager.
func At(endpoint string) cloud.Configuration {
	return cloud.Configuration{
		Services: map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: endpoint, Audience: endpoint}},
	}
}

// ARM returns the options of a Resource Manager client. It registers no provider, which takes rights that nothing else does.
func (c Connection) ARM() *arm.ClientOptions {
	return &arm.ClientOptions{ClientOptions: c.Options, DisableRPRegistration: true}
}

// Get reads any resource by its id, which spares a generated client for each service.
func Get[T any](ctx context.Context, c Connection, id, apiVersion string) (value T, err error) {
	client, err := arm.NewClient("nodekiln", "v"+version.Version, c.Credential, c.ARM())
	if err != nil {
		return value, err
	}
	request, err := runtime.NewRequest(ctx, http.MethodGet,
		runtime.JoinPaths(client.Endpoint(), (&url.URL{Path: id}).EscapedPath())+"?api-version="+apiVersion)
	if err != nil {
		return value, err
	}
	response, err := client.Pipeline().Do(request)
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return value, runtime.NewResponseError(response)
	}
	err = runtime.UnmarshalAsJSON(response, &value)
	return value, err
}

// Missing reports whether a resource, or what held it, is not there.
// An unknown subscription is no such answer: a credential may only have lost sight of it.
func Missing(err error) bool {
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound &&
		slices.Contains([]string{
			"NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound", "BlobNotFound", "ContainerNotFound",
		}, answer.ErrorCode)
}

// Brief puts an error of the SDK, which prints whole responses, on one line.
func Brief(err error) string {
	text := err.Error()
	if answer, ok := errors.AsType[*azcore.ResponseError](err); ok && answer.RawResponse != nil {
		var body struct{ Error struct{ Message string } }
		_ = runtime.UnmarshalAsJSON(answer.RawResponse, &body) // storage answers in XML, and its code says enough
		text = strings.Replace(text, answer.Error(),
			strings.TrimSuffix(fmt.Sprintf("%d %s: %s", answer.StatusCode, answer.ErrorCode, body.Error.Message), ": "), 1)
	}
	return strings.Join(strings.Fields(text), " ")
}
