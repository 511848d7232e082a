//! The ids of refreshed entries.

use kprov_model::layout::Os;

use super::fixture::Fixture;

#[tokio::test]
async fn refreshed_id_becomes_current_at_the_commit_and_travels_in_a_bundle() {
    let fixture = Fixture::new();
    let get_current_id = |cache_name: &str| fixture.open_cache(cache_name).get_base_id(&Os::Builtin, &[]).unwrap();
    let first_id = get_current_id("cache");

    let cache = fixture.open_cache("cache");
    cache.begin_refresh();
    let refreshed_id = cache.get_base_id(&Os::Builtin, &[]).unwrap();
    assert_ne!(refreshed_id, first_id);
    assert_eq!(get_current_id("cache"), first_id);
    cache.commit_refresh().unwrap();
    assert_eq!(get_current_id("cache"), refreshed_id);

    fixture.add_base(&cache).await;
    let bundle = fixture.write_bundle(&cache, &[]).await.unwrap();
    fixture.open_cache("other").read_bundle(&bundle).await.unwrap();
    assert_eq!(get_current_id("other"), refreshed_id);
}
