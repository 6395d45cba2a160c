// Makes a launch's tensor maps from their recipes.
#ifndef TILECC_RUNTIME_MAPS_H
#define TILECC_RUNTIME_MAPS_H

#include "runtime/launch.h"

TensorMapFields map_fields(const MapRecipe *recipe, const int64_t *values);

// The arguments of the driver's encoders, which the simulator takes too.
tilecc_sim_tensor_map map_in_driver_terms(const TensorMapFields *fields);

struct MapCache *map_cache_new(Context *context);

// Encodes with the driver, or copies what an earlier launch encoded. NULL, or the rule that the map breaks.
const char *map_encode_for_gpu(Launch *launch, const MapRecipe *recipe, EncodedMap *encoded);

#endif
