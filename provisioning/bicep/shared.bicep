// What all tenants share. Deploy it once, yourself: Countersign never creates or deletes these.

resource databaseZone 'Microsoft.Network/privateDnsZones@2020-06-01' = {
  name: 'tenants.postgres.database.azure.com'
  location: 'global'
}

resource blobZone 'Microsoft.Network/privateDnsZones@2020-06-01' = {
  name: 'privatelink.blob.${environment().suffixes.storage}'
  location: 'global'
}
