//! Damaged and locked cache entries.

use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::fixture::{Fixture, open_for_writing};
use crate::cache::entry::INTEGRITY_FILE;

#[tokio::test]
async fn overwritten_entry_is_rebuilt_and_touched_entry_is_kept() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let image = fixture.add_base(&cache).await;
    let file = open_for_writing(&image.file);
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(cache.find_image_damage(image.id).await.unwrap(), None);

    file.write_all_at(b"x", 1000).unwrap();
    let damage = cache.find_image_damage(image.id).await.unwrap().unwrap();
    assert!(damage.contains("digest"), "{damage}");
    fixture.assert_is_intact(&fixture.add_base(&cache).await);
}

#[tokio::test]
async fn entry_without_a_record_is_kept_unless_it_is_truncated() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let image = fixture.add_base(&cache).await;
    let record_path = image.file.with_file_name(INTEGRITY_FILE);
    std::fs::remove_file(&record_path).unwrap();
    assert_eq!(cache.find_image_damage(image.id).await.unwrap(), None);

    std::fs::remove_file(&record_path).unwrap();
    open_for_writing(&image.file).set_len(4000).unwrap();
    let damage = cache.find_image_damage(image.id).await.unwrap().unwrap();
    assert!(damage.contains("truncated"), "{damage}");
}

#[tokio::test]
async fn entry_is_not_removed_while_another_handle_uses_it() {
    let fixture = Fixture::new();
    let cache = fixture.open_cache("cache");
    let image = fixture.add_base(&cache).await;
    let other_handle = fixture.open_cache("cache");
    let entries = other_handle.list_entries().unwrap();
    assert!(!other_handle.remove_entry(&entries[0]).unwrap());
    fixture.assert_is_intact(&image);

    drop(cache);
    assert!(other_handle.remove_entry(&entries[0]).unwrap());
    assert!(!image.file.exists());
}
