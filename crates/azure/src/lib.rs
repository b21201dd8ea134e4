//! Reads machines and gallery images from Azure Resource Manager.
