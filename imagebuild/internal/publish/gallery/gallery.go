// Package gallery publishes a disk as a version in an Azure compute gallery, and prunes those that it published.
package gallery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Place names a gallery, and the storage that disks pass through.
type Place struct {
	// Subscription defaults to AZURE_SUBSCRIPTION_ID.
	Subscription, ResourceGroup, Gallery string
	// StorageAccount is a name in ResourceGroup, or a resource id.
	StorageAccount, Container string
}

var (
	subscriptionForm = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	groupForm        = regexp.MustCompile(`^[\pL\pN_().-]{0,89}[\pL\pN_()-]$`)
	galleryForm      = regexp.MustCompile(`^[A-Za-z0-9]([\w.]{0,78}[A-Za-z0-9])?$`)
	accountForm      = regexp.MustCompile(
		`^((?i)/subscriptions/[0-9a-f-]{36}/resourceGroups/[^/]+/providers/Microsoft\.Storage/storageAccounts/)?[a-z0-9]{3,24}$`)
	containerForm = regexp.MustCompile(`^[a-z0-9](-?[a-z0-9]){2,62}$`)
)

func match(flag, value string, form *regexp.Regexp, want string) error {
	if value == "" {
		return exit.Refuse("--%s is missing; write %s", flag, want)
	} else if !form.MatchString(value) {
		return exit.Refuse("--%s %.100q is not valid; write %s", flag, value, want)
	}
	return nil
}

func (p *Place) check(needsStorage bool) error {
	p.Subscription, p.Container = cmp.Or(p.Subscription, os.Getenv("AZURE_SUBSCRIPTION_ID")), cmp.Or(p.Container, "nodekiln")
	err := cmp.Or(
		match("subscription", p.Subscription, subscriptionForm, "a subscription's UUID, or set AZURE_SUBSCRIPTION_ID"),
		match("resource-group", p.ResourceGroup, groupForm, "the name of the gallery's resource group"),
		match("gallery", p.Gallery, galleryForm, "a gallery's name, in letters, digits and inner `_.`"),
		match("container", p.Container, containerForm, "3 to 63 lower-case letters, digits and single inner dashes"),
	)
	if err != nil || p.StorageAccount == "" && !needsStorage {
		return err
	}
	return match("storage-account", p.StorageAccount, accountForm, "a storage account's name or, in another group, its resource id")
}

func (p *Place) providers() string {
	return "/subscriptions/" + p.Subscription + "/resourceGroups/" + p.ResourceGroup + "/providers/"
}

func (p *Place) accountID() string {
	if strings.HasPrefix(p.StorageAccount, "/") {
		return p.StorageAccount
	}
	return p.providers() + "Microsoft.Storage/storageAccounts/" + p.StorageAccount
}

// client works in one gallery.
type client struct {
	Place

	connection  azureapi.Connection
	definitions *armcompute.GalleryImagesClient
	versions    *armcompute.GalleryImageVersionsClient
	location    string
	shared      bool
}

func open(ctx context.Context, connection azureapi.Connection, p Place) (*client, error) {
	connection.Options.Retry.MaxRetries, connection.Options.Retry.TryTimeout = 7, 10*time.Minute
	factory, err := armcompute.NewClientFactory(p.Subscription, connection.Credential, connection.ARM())
	if err != nil {
		return nil, err
	}
	found, err := factory.NewGalleriesClient().Get(ctx, p.ResourceGroup, p.Gallery, nil)
	if azureapi.Missing(err) {
		return nil, exit.Refuse("there is no gallery %s in %s; make it with `az sig create --resource-group %[2]s --gallery-name %[1]s`",
			p.Gallery, p.ResourceGroup)
	} else if err != nil {
		return nil, fmt.Errorf("reading the gallery: %w", err)
	}
	sharing := value(value(value(found.Properties).SharingProfile).Permissions)
	return &client{
		Place: p, connection: connection, definitions: factory.NewGalleryImagesClient(), versions: factory.NewGalleryImageVersionsClient(),
		location: regionName(value(found.Location)), shared: sharing != "" && sharing != armcompute.GallerySharingPermissionTypesPrivate,
	}, nil
}

func (c *client) versionsOf(ctx context.Context, definition string) ([]*armcompute.GalleryImageVersion, error) {
	return collect(ctx, "the versions of "+definition, c.versions.NewListByGalleryImagePager(c.ResourceGroup, c.Gallery, definition, nil),
		func(page armcompute.GalleryImageVersionsClientListByGalleryImageResponse) []*armcompute.GalleryImageVersion {
			return page.Value
		})
}

func (c *client) deleteVersion(ctx context.Context, definition, version string) error {
	if err := finish(ctx, func() (*runtime.Poller[armcompute.GalleryImageVersionsClientDeleteResponse], error) {
		return c.versions.BeginDelete(ctx, c.ResourceGroup, c.Gallery, definition, version, nil)
	}); err != nil {
		return fmt.Errorf("deleting version %s of %s: %w", version, definition, err)
	}
	return nil
}

func collect[Page, Item any](
	ctx context.Context, what string, pager *runtime.Pager[Page], items func(Page) []Item,
) (all []Item, err error) {
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", what, err)
		}
		all = append(all, items(page)...)
	}
	return all, nil
}

// slowest bounds the wait for one operation.
const slowest = 6 * time.Hour

func finish[T any](ctx context.Context, begin func() (*runtime.Poller[T], error)) error {
	poller, err := begin()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, slowest)
	defer cancel()
	_, err = poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: 5 * time.Second})
	return err
}

// value reads one of the SDK's optional fields.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// regionName undoes "West Europe", which is how ARM lists a version's regions.
func regionName(name string) string { return strings.ToLower(strings.ReplaceAll(name, " ", "")) }

// explain puts an error on one line, with a remedy.
func explain(err error, denied string) error {
	if exit.Code(err) != exit.Failed {
		return err
	}
	if answer, ok := errors.AsType[*azcore.ResponseError](err); ok && answer.StatusCode == http.StatusForbidden {
		return fmt.Errorf("%s; %s", azureapi.Brief(err), denied)
	}
	return fmt.Errorf("%s; check the credentials and the network, and run it again to resume", azureapi.Brief(err))
}
