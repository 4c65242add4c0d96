//! The table of contents of the suite. A case that is missing here is reported as dead code.

use super::{Case, cases};

/// Invokes `$callback` with `$arguments`, followed by each group and its cases.
macro_rules! with_cases {
    ([$($callback:tt)*] $($arguments:tt)*) => { $($callback)*! { $($arguments)*
        acknowledgements {
            only_the_first_commit_of_a_message_has_its_effect
            stores_that_race_for_each_message_apply_it_once
            a_repeat_in_a_merged_commit_fails_alone
            a_transaction_that_fails_acknowledges_nothing
            a_message_that_was_acknowledged_by_itself_is_not_due
            a_message_is_beside_the_entity_that_published_it
            entities_in_another_partition_are_refused_with_the_remedies
            a_message_of_another_scope_is_refused
        }
        adoption {
            an_unversioned_hash_has_a_version_that_follows_its_content
            only_one_of_two_stores_adopts
            an_edit_during_adoption_is_not_lost
            a_hash_deleted_during_adoption_stays_deleted
            a_hash_that_appears_during_a_create_is_kept
            ordinary_spellings_read_and_are_left_as_they_are
            a_counter_is_the_version_number_and_every_write_raises_it
            a_write_that_moves_only_the_counter_is_not_lost
        }
        awaiting {
            a_waiting_closure_holds_up_nobody_and_runs_again
            a_closure_sees_only_committed_states
            a_refusal_writes_nothing
            a_delete_during_the_closure_is_not_undone
            racing_closures_lose_no_update
        }
        bad_input {
            a_changed_id_fails_only_its_caller
            a_panic_stays_with_its_caller
            an_unstorable_value_fails_only_its_caller
            nesting_within_the_limit_reads_back
            an_oversized_entity_fails_only_its_caller
            an_entity_over_the_size_limit_can_shrink
            calls_beyond_the_waiting_limit_are_refused_at_once
            an_id_that_makes_no_key_is_refused
            two_types_cannot_fall_to_one_prefix
        }
        building {
            a_new_type_needs_no_step_however_many_stores_start_at_once
            a_new_type_whose_first_entity_has_no_entry_needs_no_step
            an_added_index_is_built_beside_the_traffic_of_both_builds
            a_write_at_any_point_of_a_build_is_not_missed
            migrate_reports_duplicates_and_indexes_them_all
            migrate_repairs_what_outsiders_did
            an_evicted_index_is_built_again
            an_index_is_built_for_every_scope_at_once
            one_migration_can_serve_every_scope
            an_entity_that_cannot_be_indexed_is_reported_and_stops_no_other
        }
        bulk {
            results_come_in_the_order_of_their_items
            each_item_fails_by_itself
            an_id_that_is_given_twice_is_handled_twice
        }
        caching {
            entities_and_absences_are_answered_from_memory
            every_write_of_the_same_store_shows_at_once
            changes_by_others_and_expiry_come_through
            a_change_during_a_miss_is_not_hidden
            a_miss_that_began_before_a_write_is_not_shared_after_it
            a_cancelled_miss_holds_up_nobody
            scopes_and_structs_on_one_key_have_their_own_entries
            no_two_callers_share_a_value
            an_unreadable_entity_and_a_closed_store_still_fail
            the_cache_keeps_to_its_size
        }
        calls {
            create_stores_version_one_and_refuses_a_duplicate
            an_absent_entity_runs_no_closure
            each_change_adds_one_to_the_version_number
            a_no_op_keeps_the_version
            a_refusal_reaches_its_caller_and_writes_nothing
            apply_keeps_writes_or_deletes
            compare_and_swap_needs_the_current_version
            delete_says_whether_the_entity_existed
            delete_if_needs_the_current_version
            fields_are_text_and_none_is_no_field
            any_id_and_any_bytes_read_back_equal
            namespaces_share_nothing
        }
        cancellation {
            a_call_that_is_never_polled_does_nothing
            a_call_dropped_while_reading_writes_nothing
            a_call_dropped_while_committing_is_applied_at_most_once
            a_dropped_delete_that_arrives_late_spares_a_newer_entity
            a_forgotten_call_holds_up_nobody
            a_deadline_before_the_commit_is_a_timeout
            a_deadline_during_the_commit_leaves_the_outcome_unknown
            close_lets_a_commit_finish_and_refuses_new_calls
        }
        computed {
            a_caseless_name_is_taken_in_any_spelling
            an_entity_with_several_matching_keys_comes_once
            a_leaderboard_gives_a_rank_and_its_neighbours
            none_is_left_out_or_sorts_first_as_declared
            each_of_several_unique_keys_is_claimed
            keys_that_an_index_cannot_hold_are_refused
            migrate_finds_that_a_function_gives_other_keys
        }
        consumers {
            a_new_group_gets_every_kept_message_in_order
            each_message_goes_to_one_member_of_each_group
            each_scope_is_woken_by_its_own_messages
            every_partition_is_read
            a_message_comes_again_until_it_is_acknowledged
            a_dead_letter_can_be_replayed_to_its_own_group
            what_one_member_cannot_decode_goes_to_one_that_can
            a_call_for_a_message_can_be_cancelled
            what_was_read_ahead_and_not_used_is_given_back
            closing_the_store_stops_consumers_and_loses_nothing
            a_group_that_joins_a_moment_late_misses_nothing
            only_what_every_group_has_acknowledged_makes_room
            the_backlog_counts_what_is_not_acknowledged
            any_name_but_the_empty_one_makes_a_group_of_its_own
            a_key_that_is_no_stream_fails_its_consumer
        }
        crowds {
            transactions_whose_second_key_depends_on_the_first_all_finish
            transactions_that_await_in_between_all_finish
            a_waiter_that_is_never_polled_holds_up_nobody
            a_change_that_nobody_waits_for_is_dropped_unsent
        }
        delays {
            a_message_waits_for_its_time_and_holds_up_no_other
            a_sooner_message_wakes_a_consumer_that_waits_for_a_later
            it_outlives_its_publisher_and_reaches_each_group_once
            only_the_attempt_that_is_committed_schedules
            it_comes_in_the_partition_of_its_commit
            an_outbox_without_a_hash_tag_can_delay_too
            no_outbox_is_named_so_that_it_gets_the_messages_of_another
            a_delay_beyond_the_limit_is_refused
            messages_for_one_time_come_in_the_order_of_their_commits
        }
        deploys {
            a_call_that_is_refused_changes_nothing
            queries_see_every_kind_of_write_by_a_build_without_the_index
            a_claim_respects_what_a_build_without_the_constraint_wrote
            one_tenants_marks_are_caught_up_in_its_own_scope
            two_builds_each_keep_an_index_that_the_other_lacks
            a_write_without_the_index_cannot_hide_in_a_merged_commit
            an_entity_that_another_build_keeps_changing_is_indexed
            an_index_stops_lagging_once_the_other_build_is_gone
            a_raised_schema_shares_the_indexes_in_both_directions
            racing_claims_of_two_schemas_have_one_winner
            an_upgrade_that_changes_a_value_gets_an_index_of_its_own
            an_index_goes_only_once_nobody_has_used_it_for_long
        }
        evolution {
            neither_build_loses_the_fields_of_the_other
            racing_builds_lose_no_update
            members_of_packed_json_survive_a_build_without_them
            an_upgrade_runs_on_read_and_is_stored_by_the_next_write
            an_increment_upgrades_first
            an_old_build_refuses_a_newer_schema
        }
        expiry {
            every_way_to_create_sets_the_ttl_of_the_type
            every_way_to_update_keeps_the_ttl
            each_expiry_does_what_it_says_in_every_kind_of_write
            a_change_overrides_the_expiry_of_its_repository
            setting_the_expiry_keeps_the_version
            a_write_that_is_not_made_sets_no_expiry
            an_expiry_survives_the_updates_merged_with_it
            an_expired_entity_is_gone_and_its_version_never_returns
            an_impossible_expiry_is_refused_and_deletes_nothing
            the_longest_expiry_is_kept_exactly
            an_entity_can_expire_at_a_time
        }
        foreign {
            a_write_touches_only_the_fields_that_changed
            unknown_fields_survive_every_kind_of_write
            ten_thousand_unknown_fields_are_no_obstacle
        }
        handles {
            a_trait_object_takes_a_number_as_id
            a_trait_object_takes_a_string_as_id
            a_trait_object_takes_a_tuple_as_id
            a_decorator_of_apply_sees_the_writes_of_provided_methods
            a_decorator_that_repeats_a_locked_closure_gets_an_error
        }
        hooks {
            every_way_of_writing_is_seen_once
            a_write_that_changes_nothing_is_not_seen_but_a_migration_is
            a_refusal_writes_nothing_and_rests_on_a_real_state
            a_delete_is_seen_with_what_another_client_has_just_written
            a_record_that_does_not_decode_is_seen_by_its_id
            a_refused_delete_is_not_taken_for_an_absent_entity
            racing_writes_are_published_in_the_order_of_their_states
        }
        increments {
            a_bound_can_be_reached_but_not_passed
            adding_zero_keeps_the_version
            sums_are_exact_and_overflow_is_refused
            bounds_are_exact_beyond_doubles
            an_absent_entity_is_created_only_on_request
            racing_creators_share_one_entity
            racing_takers_get_distinct_values_and_versions
            an_increment_defeats_an_update_that_read_before_it
            aliased_and_defaulted_fields_can_be_incremented
            a_field_of_a_packed_entity_can_be_incremented
            an_increment_adopts_an_unversioned_hash
            a_field_that_holds_no_integer_is_left_alone
            a_refusal_has_the_value_but_its_message_does_not
            an_increment_reads_no_other_field
        }
        indexing {
            every_kind_of_write_moves_the_entries
            merged_and_racing_updates_leave_one_entry_each
            the_entries_of_an_unreadable_or_edited_record_go_with_it
            an_update_of_other_fields_leaves_the_entries_alone
            expired_entities_are_never_counted
            later_writes_clear_away_the_entries_of_expired_entities
            later_writes_clear_away_the_entries_of_evicted_entities
        }
        keys {
            a_pattern_reaches_existing_keys_and_spares_their_siblings
            an_entity_under_its_unescaped_key_is_never_taken_for_absent
            an_escaped_id_passes_over_a_sibling_key
            a_pattern_cannot_fall_to_the_name_of_another_type
            no_name_reaches_the_keys_of_another_scope
            transactions_and_outboxes_keep_to_their_scope
            one_tag_is_one_slot_for_entities_and_outboxes
        }
        locking {
            contending_closures_each_run_once
            a_lease_stops_writes_to_its_entity_and_nothing_else
            writers_that_meet_a_lease_go_after_its_holder
            a_lease_is_renewed_while_the_closure_runs
            a_lease_ends_however_its_call_does
            a_stalled_holder_loses_its_lease_and_cannot_overwrite
            a_former_holder_cannot_release_its_successor
            a_lease_changes_neither_record_nor_version
            a_lease_is_over_by_the_time_its_call_returns
            closing_a_store_ends_its_leases
        }
        mapping {
            a_change_to_a_flattened_member_is_a_conflict
            a_new_entry_of_a_flattened_map_is_a_conflict
            a_field_that_appears_in_parts_gets_no_rival
            a_counter_at_its_maximum_refuses_a_write
        }
        merging {
            merged_calls_get_a_version_each
            an_intermediate_version_cannot_win_a_swap
            calls_built_on_a_losing_commit_run_again
            a_refusal_does_not_rest_on_an_uncommitted_change
            no_answer_rests_on_an_uncommitted_delete
            a_no_op_does_not_return_an_uncommitted_value
            no_answer_rests_on_a_read_older_than_the_call
            a_field_that_is_set_and_cleared_in_one_commit_is_gone
            recreating_within_one_commit_replaces_the_record
        }
        migration {
            upgrades_aliases_and_defaults_can_be_retired_after_it
            it_reports_progress_and_what_it_cannot_read
            a_write_during_it_is_not_lost
            an_upgrade_does_not_depend_on_fields_that_it_leaves_alone
            a_transaction_depends_on_what_an_upgrade_reads
            it_can_be_cut_short_and_run_by_two_stores_among_updates
            a_decorator_migrates_with_the_required_methods_alone
        }
        nesting {
            writing_a_key_inside_the_attempt_that_holds_it_is_refused
            a_closure_can_read_its_own_key_and_write_others
            leases_that_wait_in_a_circle_fail_one_of_them
            leases_that_wait_in_a_chain_all_succeed
        }
        outbox {
            each_committed_change_appends_one_message_in_order
            an_attempt_that_loses_appends_nothing
            a_refused_change_appends_nothing
            a_transaction_appends_the_messages_of_its_last_run
            a_message_needs_no_write
            a_key_that_is_no_stream_fails_only_its_publisher
            a_message_that_cannot_be_sent_stops_its_change
        }
        outsiders {
            an_edit_to_a_remembered_entity_is_not_lost
            an_edit_to_a_field_that_was_only_read_runs_the_closure_again
            an_edit_fails_every_call_that_was_merged
            an_edit_does_not_hold_up_a_delete_but_fails_a_call_merged_with_it
            a_refusal_does_not_rest_on_what_was_remembered
            an_edit_under_a_lease_fails_it_only_if_the_closure_saw_that_field
            steady_writes_to_an_unmapped_field_starve_nobody
            a_swap_with_an_old_number_does_not_rest_on_unmapped_fields
            a_transaction_sees_an_edit_to_a_key_that_a_slow_call_keeps_in_use
            any_edit_makes_a_version_stale
            an_old_version_that_is_saved_back_does_not_pass_again
            the_version_that_a_write_gives_is_current
            types_that_map_other_fields_agree_on_versions
        }
        partitions {
            a_message_goes_to_the_partition_of_its_commit
            transactions_that_only_publish_keep_their_order
            an_outbox_with_a_hash_tag_has_one_stream
            keys_never_share_a_commit_by_chance
            one_partition_holds_any_transaction
            a_scan_covers_every_partition_of_its_own_scope
        }
        queries {
            equality_and_ranges_select_in_either_direction
            pages_neither_repeat_nor_skip_while_others_are_written
            a_cursor_serves_only_its_own_query
            an_entity_that_moves_during_a_query_is_placed_by_its_new_value
            a_page_can_go_on_past_an_unreadable_record
            a_short_stream_is_as_exact_as_a_page
            scopes_see_only_their_own_entities
            a_query_merges_the_partitions
            a_page_is_whole_if_one_partition_has_all_of_it
            an_index_that_cannot_commit_with_its_entities_is_refused
        }
        races {
            racing_stores_lose_no_update
            racing_buyers_take_exactly_the_stock
            a_loser_runs_again_and_returns_its_last_run
            only_one_of_two_creates_wins
            only_one_of_two_deletes_finds_the_entity
            a_conditional_delete_spares_a_later_write
            an_update_does_not_revive_a_deleted_entity
            an_update_does_not_revive_an_expired_entity
            a_recreated_entity_defeats_a_stale_commit
            a_store_never_answers_from_what_it_wrote_earlier
            the_attempt_limit_ends_a_losing_call
        }
        redelivery {
            a_message_is_not_given_again_while_its_delivery_lives
            a_finished_job_is_no_dead_letter
            a_transaction_is_told_whether_its_message_is_buried_or_done
            first_deliveries_keep_their_order_among_failed_and_slow_jobs
        }
        requests {
            a_repeat_gets_the_first_result_and_changes_nothing
            a_repeat_gets_it_whatever_its_closure_would_do_now
            a_result_is_kept_though_nothing_else_was_written
            a_refusal_is_not_remembered
            a_refusal_stops_a_first_commit_that_is_still_on_its_way
            racing_repeats_are_applied_once_in_any_slots
            repeats_in_two_slots_agree_however_their_writes_interleave
            a_crowd_of_requests_on_one_key_loses_none
            a_result_can_be_of_any_serde_type
            a_key_with_a_result_of_another_type_applies_nothing
            what_cannot_be_stored_applies_nothing
            keys_are_text_and_belong_to_their_scope
            a_key_is_new_again_after_its_lifetime
        }
        scan {
            every_entity_is_found_across_pages_and_shards
            an_entity_comes_with_its_version_and_its_escaped_id
            glob_characters_in_a_prefix_match_only_themselves
            keys_that_only_begin_alike_are_left_out
            helper_keys_are_left_out
            a_bad_record_does_not_end_the_scan
        }
        serializability {
            write_skew_is_impossible
            an_entity_read_as_absent_is_checked
            a_conflict_on_the_last_entity_writes_none
            a_result_comes_from_a_consistent_view
            a_transfer_on_the_same_store_is_noticed_too
            a_refusal_comes_from_a_consistent_view
            a_refusal_does_not_rest_on_an_uncommitted_transaction
            opposite_orders_do_not_deadlock
            every_audit_among_transfers_finds_the_total
            transactions_compose_with_every_other_update
        }
        stats {
            only_calls_that_write_count_as_updates
            a_lost_attempt_is_a_conflict_and_a_retry
            concurrent_calls_share_commits_and_do_not_conflict
            the_store_counts_every_type_and_transactions
        }
        strings {
            racing_stores_lose_no_update
            every_call_works_and_keeps_the_expiry
            a_transaction_has_strings_hashes_and_messages
            strings_can_be_indexed
            large_strings_are_compared_and_keep_their_expiry
            json_of_other_writers_reads_alike_and_gains_nothing
            a_write_by_the_old_program_is_never_lost
            anything_else_is_unreadable_and_never_absent
            a_scan_of_hashes_names_the_option_for_json_strings
            a_counter_and_a_schema_number_are_members
            bincode_has_versions_and_notices_another_shape
        }
        tenants {
            each_scope_is_listed_once_whatever_it_holds
            a_purge_leaves_nothing_of_its_scope_and_all_of_the_others
            an_entity_that_races_a_purge_is_erased_or_stays_indexed
            a_purge_that_was_cut_short_is_finished_by_the_next
        }
        transactions {
            mixed_types_commit_together
            reads_see_earlier_writes_that_nobody_else_sees
            an_error_undoes_every_write
            a_failed_method_has_no_effect
            recreating_an_entity_replaces_its_record
            the_stated_number_of_entities_fits_and_no_more
            a_leaked_handle_can_do_nothing_and_holds_up_nobody
            keys_must_share_a_slot
        }
        trusting {
            racing_stores_lose_nothing
            the_version_that_a_write_gives_is_current
            no_field_is_compared_and_only_changed_ones_are_written
            an_edit_that_changes_the_version_is_not_lost
            a_hash_without_a_version_has_its_fields_compared
            a_commit_shared_with_another_type_compares_the_fields
            another_type_takes_no_trusted_state_for_real
            a_swap_with_the_stored_version_passes_after_any_edit
        }
        turns {
            a_losing_update_holds_other_stores_back
            a_losing_async_closure_holds_other_stores_back
            a_losing_transaction_holds_other_stores_back
            a_slow_closure_finishes_among_writers_of_its_own_store
            a_slow_closure_finishes_among_writers_of_another_store
            a_blocking_closure_finishes_among_writers_of_its_own_store
            a_slow_transaction_finishes_among_writers_of_its_own_store
        }
        unique {
            a_rival_is_told_the_constraint_and_not_the_value
            one_of_many_racing_claims_wins
            a_refused_claim_harms_no_neighbour_and_hides_behind_none
            a_transaction_can_swap_values_but_not_share_one
            an_entity_is_not_its_own_rival
            an_unreadable_holder_can_hand_over_its_value
            a_remembered_holder_that_has_moved_on_is_no_duplicate
            a_value_is_free_once_its_holder_is_gone
            a_failed_write_holds_no_value
            rivals_must_share_a_partition
        }
        unreadable {
            the_error_names_key_and_field_but_not_the_value
            it_can_be_inspected_and_replaced
            it_can_be_replaced_at_its_inspected_version
            it_can_be_deleted
            a_garbled_version_is_an_error_until_it_is_replaced
            a_key_of_another_type_harms_no_other_in_its_batch
            a_key_of_another_type_is_changed_only_by_delete
            a_key_that_changes_type_before_the_commit_is_left_alone
        }
        watching {
            an_absence_that_could_not_be_given_comes_again
            every_kind_of_change_is_given
            an_expiry_is_given
            the_first_state_is_current_although_others_watch
            a_change_during_a_read_is_not_missed
            a_slow_watcher_holds_up_nobody_and_skips_to_the_latest
            watchers_among_racing_writers_never_go_back_and_catch_up
            an_unreadable_state_is_an_error_and_the_stream_goes_on
            only_closing_or_an_id_without_a_key_ends_the_stream
            a_trait_object_gives_a_stream_that_outlives_it
        }
        workers {
            jobs_run_side_by_side_up_to_the_limit
            a_failure_backs_off_and_its_dead_letter_has_the_last_error
            closing_the_store_waits_for_the_jobs_and_stores_their_results
            a_worker_that_can_never_work_says_why
            a_wait_is_for_one_group_and_may_be_longer_or_shorter
            a_handler_that_sets_a_wait_is_not_acknowledged
            members_keep_the_order_through_failures
            nothing_passes_a_message_that_another_member_has
            a_stalled_member_starts_no_further_job
            a_transaction_can_acknowledge_in_order
            a_dead_letter_is_passed_and_keeps_its_position
            a_stuck_partition_holds_up_no_other
        }
    }};
}

pub(super) use with_cases;

macro_rules! table {
    ($($group:ident { $($case:ident)* })*) => {
        [$($(Case {
            name: concat!(stringify!($group), "::", stringify!($case)),
            body: |scene| Box::pin(cases::$group::$case(scene)),
        },)*)*]
    };
}

pub(super) fn cases() -> impl Iterator<Item = Case> {
    with_cases!([table]).into_iter()
}
